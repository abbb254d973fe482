// The client-go peer of `cargo bench --bench compare`: a shared informer of widgets with default
// settings, which drops managedFields. It prints the cost of its sync, and then that of the events.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	objects "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

var widgets = schema.GroupVersionResource{Group: "example.io", Version: "v1", Resource: "widgets"}

// The Cost of benches/compare/cost.rs. The peak of the heap is not measured here.
type cost struct {
	CPUSeconds float64 `json:"cpu_seconds"`
	Grown      float64 `json:"grown"`
	Peak       float64 `json:"peak"`
	Resident   float64 `json:"resident"`
	Delay      float64 `json:"delay"`
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// Zero outside Linux.
func peakResident() float64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, found := strings.Cut(string(status), "VmHWM:")
	if !found {
		return 0
	}
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) * 1024
}

type source[List objects.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func informerOf[List objects.Object](client source[List], example objects.Object) cache.SharedInformer {
	list := func(ctx context.Context, options metav1.ListOptions) (objects.Object, error) {
		return client.List(ctx, options)
	}
	listWatch := &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: client.Watch}
	return cache.NewSharedInformer(listWatch, example, 0)
}

func newInformer(config *rest.Config, whole bool) cache.SharedInformer {
	// The default rate limit would only make the pages of a list wait.
	config.QPS = -1
	if whole {
		return informerOf(must(dynamic.NewForConfig(config)).Resource(widgets), &unstructured.Unstructured{})
	}
	return informerOf(must(metadata.NewForConfig(config)).Resource(widgets), &metav1.PartialObjectMetadata{})
}

func main() {
	server := flag.String("server", "", "the URL of a server without credentials")
	kubeconfig := flag.String("kubeconfig", "", "or else a kubeconfig")
	whole := flag.Bool("whole", false, "whole objects, not metadata")
	count := flag.Int("objects", 0, "how many objects there are")
	events := flag.Int("events", 0, "how many events follow")
	flag.Parse()
	time.AfterFunc(15*time.Minute, func() { log.Fatal("the run is stuck") })

	informer := newInformer(must(clientcmd.BuildConfigFromFlags(*server, *kubeconfig)), *whole)
	must(0, informer.SetTransform(func(object any) (any, error) {
		object.(metav1.Object).SetManagedFields(nil)
		return object, nil
	}))
	var added, updated int
	var delays []float64
	synced, done := make(chan struct{}), make(chan struct{})
	must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) {
			if added++; added == *count {
				close(synced)
			}
		},
		UpdateFunc: func(_, object any) {
			if partial, ok := object.(*metav1.PartialObjectMetadata); ok {
				if sent, ok := partial.Annotations["example.io/sent"]; ok {
					began := time.UnixMicro(must(strconv.ParseInt(sent, 10, 64)))
					delays = append(delays, time.Since(began).Seconds())
				}
			}
			if updated++; updated == *events {
				close(done)
			}
		},
	}))

	output := json.NewEncoder(os.Stdout)
	heap := liveHeap()
	start := cpuSeconds()
	go informer.RunWithContext(context.Background())
	<-synced
	sync := cost{CPUSeconds: cpuSeconds() - start, Resident: peakResident()}
	sync.Grown = liveHeap() - heap
	start = cpuSeconds()
	must(0, output.Encode(sync))
	<-done
	then := cost{CPUSeconds: cpuSeconds() - start, Resident: peakResident()}
	if slices.Sort(delays); len(delays) > 0 {
		then.Delay = delays[len(delays)/2]
	}
	must(0, output.Encode(then))
}
