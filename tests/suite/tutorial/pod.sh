# Comes after the tutorial's commands, and plays the kubelet: the Deployment's container takes the
# place of the local provider, with its Secret in a folder and its port on loopback.
pod() { host get deployment database -o jsonpath="{.spec.template.spec.$1}"; }
container() { pod "containers[0].$1"; }
mount=$(container 'volumeMounts[0].mountPath')
mkdir -p "pod$mount"
host get secret "$(pod 'volumes[0].secret.secretName')" \
    -o go-template='{{.data.kubeconfig | base64decode}}' >"pod$mount/kubeconfig"
port=$(container readinessProbe.httpGet.port)
test "$port" = "$(container livenessProbe.httpGet.port)"
args=$(container 'args[*]' | sed "s|$mount|pod&|; s|0\.0\.0\.0:$port|127.0.0.1:$PROBES_PORT|")
[[ $args == *127.0.0.1* ]]

kill $DATABASE
wait $DATABASE
database $args >>database.log 2>&1 &
DATABASE=$!
for probe in readinessProbe livenessProbe; do
    retry curl -fsS "http://127.0.0.1:$PROBES_PORT$(container $probe.httpGet.path)"
done
tenant delete secret orders
retry tenant get secret orders
