//! A JSON list, as it arrives.

use super::{
    cursor::{Cursor, Step},
    metadata::{object, text},
    skip::Stop,
    split::Splitter,
};
use crate::{
    model::{Limits, Result, Span},
    wire::decode::{
        decoder::Decoder,
        output::{Item, ListEnd, broken},
    },
};

const NO_LIST: &str = "the reply is not a Kubernetes list";

pub(crate) struct List {
    splitter: Splitter,
    expect: Expect,
    is_list: bool,
    end: ListEnd,
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Start,
    FirstKey,
    Key,
    Colon(Member),
    Value(Member),
    AfterValue,
    FirstItem,
    Item,
    AfterItem,
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
enum Member {
    Kind,
    Metadata,
    Items,
    Other,
}

impl List {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            splitter: Splitter::new(limits),
            expect: Expect::Start,
            is_list: false,
            end: ListEnd::default(),
        }
    }

    pub(crate) fn push(
        &mut self,
        mut chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Item<'_>),
    ) -> Result<()> {
        while let Some(first) = self.splitter.peek(&mut chunk) {
            let after_punctuation = match (self.expect, first) {
                (Expect::Start, b'{') => Expect::FirstKey,
                (Expect::Colon(member), b':') => Expect::Value(member),
                (Expect::Value(Member::Items), b'[') => {
                    self.is_list = true;
                    Expect::FirstItem
                }
                (Expect::AfterItem, b',') => Expect::Item,
                (Expect::FirstItem | Expect::AfterItem, b']') => Expect::AfterValue,
                (Expect::AfterValue, b',') => Expect::Key,
                (Expect::FirstKey | Expect::AfterValue, b'}') => Expect::Nothing,
                _ => {
                    self.expect = self
                        .value(&mut chunk, decoder, sink)?
                        .unwrap_or(self.expect);
                    continue;
                }
            };
            self.expect = after_punctuation;
            chunk = &chunk[1..];
        }
        Ok(())
    }

    /// Reads the value that is due, and says what follows it, unless the chunk ends first.
    fn value(
        &mut self,
        chunk: &mut &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Item<'_>),
    ) -> Result<Option<Expect>> {
        match self.expect {
            Expect::FirstItem | Expect::Item => self.splitter.value(chunk, |json| {
                let text = object(json, &mut decoder.draft)?;
                sink(decoder.item(json.input, text));
                Ok(Expect::AfterItem)
            }),
            Expect::FirstKey | Expect::Key => self.splitter.value(chunk, |json| {
                let mut copied = Vec::new();
                Ok(Expect::Colon(
                    match json.string(&mut copied)?.get(json.input, &copied) {
                        b"kind" => Member::Kind,
                        b"metadata" => Member::Metadata,
                        b"items" => Member::Items,
                        _ => Member::Other,
                    },
                ))
            }),
            Expect::Value(member) => {
                let fits = self.splitter.value(chunk, |json| {
                    match member {
                        Member::Kind => self.is_list |= json.skip()?.ends_with(b"List\""),
                        Member::Metadata => return list_metadata(json, &mut self.end),
                        Member::Items if json.skip()? == b"null" => self.is_list = true,
                        Member::Items => return Ok(false),
                        Member::Other => _ = json.skip()?,
                    }
                    Ok(true)
                })?;
                match fits {
                    Some(false) => Err(broken(NO_LIST)),
                    _ => Ok(fits.and(Some(Expect::AfterValue))),
                }
            }
            Expect::Start => Err(broken(NO_LIST)),
            _ => Err(broken("the list is not well-formed JSON")),
        }
    }

    pub(crate) fn finish(self) -> Result<ListEnd> {
        match self.expect {
            Expect::Nothing if self.is_list => Ok(self.end),
            Expect::Nothing | Expect::Start => Err(broken(NO_LIST)),
            _ => Err(broken("the list was cut short")),
        }
    }
}

fn list_metadata(json: &mut Cursor<'_>, end: &mut ListEnd) -> Step<bool> {
    let (mut copied, mut all_fit) = (Vec::new(), true);
    let is_object = json.each(b'{', |json| {
        let field = match json.key(&mut copied)?.get(json.input, &copied) {
            b"resourceVersion" => &mut end.resource_version,
            b"continue" => &mut end.continue_token,
            _ => return json.skip().map(drop),
        };
        let mut span = Span::default();
        all_fit &= text(json, &mut copied, &mut span)?;
        *field =
            String::from_utf8(span.get(json.input, &copied).into()).or(Err(Stop::Malformed))?;
        Ok(())
    })?;
    Ok(is_object && all_fit)
}
