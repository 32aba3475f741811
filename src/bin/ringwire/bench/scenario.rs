//! A file of weighted requests, and the mix that a run draws its calls from.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ringwire::rocketmq::Command;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::distribution::{Key, Size, Weight, Weights, scalar};
use crate::flags::misuse;
use crate::request::{Payload, argument_types, invocation, payload, split_argument};
use crate::target::{Scheme, Url};
use crate::text;

/// What a run sends: one request, or those of a scenario.
pub struct Mix {
    pub kinds: Vec<Kind>,
    source: Source,
}

pub struct Kind {
    /// Only a scenario's requests have one.
    pub name: Option<String>,
    pub oneway: bool,
    /// The reply codes that count as a success.
    pub expected: Vec<i32>,
}

enum Source {
    Fixed(Payload),
    /// With the types of each request's arguments, which are chosen once and not for each call.
    Scenario(Arc<Scenario>, Url, Vec<Vec<String>>),
}

impl Mix {
    pub fn of_one(payload: Payload, oneway: bool, expected: Vec<i32>) -> Self {
        let kinds = vec![Kind {
            name: None,
            oneway,
            expected,
        }];
        Self {
            kinds,
            source: Source::Fixed(payload),
        }
    }

    pub fn of(scenario: &Arc<Scenario>, url: &Url) -> anyhow::Result<Self> {
        let kind = |it: &Template| Kind {
            name: Some(it.name.clone()),
            oneway: it.oneway,
            expected: it.expected.clone(),
        };
        let kinds = scenario.requests.iter().map(kind).collect();
        let mut types = Vec::new();
        for request in &scenario.requests {
            let mistake = |why| scenario.mistake(request, why);
            let own = request.types(&scenario.keys, url).map_err(mistake)?;
            let sample = request
                .try_out(&scenario.keys, url, &own)
                .map_err(mistake)?;
            sample.check_route(url)?;
            types.push(own);
        }
        Ok(Self {
            kinds,
            source: Source::Scenario(scenario.clone(), url.clone(), types),
        })
    }

    /// A one-way request can be written while the server is frozen, so it counts only if all are such.
    pub fn shows_stalls(&self, kind: usize) -> bool {
        !self.kinds[kind].oneway || self.kinds.iter().all(|it| it.oneway)
    }

    /// The next request, and the index of its kind. `now` moves on if that takes time to make, which is
    /// not the server's doing.
    ///
    /// It fails if a key between the lowest and the highest makes no valid argument, as in a date.
    pub fn next(&self, now: &mut Instant) -> anyhow::Result<(usize, Payload)> {
        match &self.source {
            Source::Fixed(payload) => Ok((0, payload.clone())),
            Source::Scenario(scenario, url, types) => {
                let kind = scenario.weights.pick();
                let request = &scenario.requests[kind];
                let payload = request.fill(&scenario.keys, Key::next, url, &types[kind]);
                *now = Instant::now();
                Ok((kind, payload.map_err(|why| scenario.mistake(request, why))?))
            }
        }
    }
}

pub struct Scenario {
    pub name: String,
    pub scheme: Scheme,
    keys: Vec<Key>,
    requests: Vec<Template>,
    weights: Weights,
}

impl Scenario {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let name = text::line(&path.display().to_string());
        let text = fs::read_to_string(path)
            .map_err(|error| misuse(format!("cannot read {name}: {error}")))?;
        // Neither the line nor its text is quoted, since it may hold a token.
        Self::parse(&name, &text).map_err(|(place, why)| {
            let line = 1 + text.as_bytes()[..place.start]
                .iter()
                .filter(|it| **it == b'\n')
                .count();
            misuse(format!("{name}, line {line}: {}", text::line(&why)))
        })
    }

    fn mistake(&self, request: &Template, why: String) -> anyhow::Error {
        misuse(format!("{}, request {}: {why}", self.name, request.name))
    }

    fn parse(name: &str, text: &str) -> Result<Self, Mistake> {
        let file: File = toml::from_str(text).map_err(|error| {
            let mut why = match error.message().rsplit_once("\", expected ") {
                Some((_value, expected)) => format!("expected {expected}"),
                None => error.message().into(),
            };
            let place = error.span().unwrap_or(0..0);
            match text.get(place.clone()).unwrap_or_default() {
                "[request]" => why += "; write [[request]]",
                value if value.starts_with(['"', '\'']) && why.starts_with("expected") => {
                    why += ", not text in quotes"
                }
                _ => {}
            }
            (place, why)
        })?;
        let (names, keys): (Vec<String>, Vec<Key>) = file.keys.into_iter().unzip();
        let (mut requests, mut weights) = (Vec::<Template>::new(), Vec::new());
        for spec in file.request {
            let place = spec.span();
            weights.push(spec.get_ref().weight.map_or(1.0, |it| it.0));
            let request = Template::new(spec, &names)?;
            if requests.iter().any(|other| other.name == request.name) {
                return Err((
                    place,
                    format!("another request is named {:?}", request.name),
                ));
            } else if requests
                .iter()
                .any(|other| other.scheme() != request.scheme())
            {
                return Err((
                    place,
                    "all requests must have a code, or all a method".into(),
                ));
            }
            // An argument with no type gets one later, from the registry.
            let types = vec!["Object".into(); request.values.len()];
            let tried = request.try_out(&keys, &Url::of(request.scheme(), ""), &types);
            tried.map_err(|why| (place, why))?;
            requests.push(request);
        }
        let first = requests
            .first()
            .ok_or((0..0, "there is no [[request]]".into()))?;
        let (name, scheme, weights) = (name.into(), first.scheme(), Weights::of(weights));
        Ok(Self {
            name,
            scheme,
            keys,
            requests,
            weights,
        })
    }
}

/// Where it is in the file, and what is wrong.
type Mistake = (Range<usize>, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    keys: BTreeMap<String, Key>,
    #[serde(default)]
    request: Vec<Spanned<Spec>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Spec {
    name: Option<String>,
    weight: Option<Weight>,
    oneway: bool,
    size: Option<Size>,
    code: Option<i32>,
    ext: BTreeMap<String, Spanned<Value>>,
    body: Option<Spanned<Value>>,
    expect: Option<Vec<i32>>,
    method: Option<String>,
    args: Vec<Spanned<Value>>,
    attachments: BTreeMap<String, Spanned<Value>>,
}

struct Template {
    name: String,
    oneway: bool,
    expected: Vec<i32>,
    target: Target,
    /// Ext fields or attachments.
    fields: Vec<(String, Pattern)>,
    /// The body, or the arguments.
    values: Vec<Pattern>,
    /// The bytes that each payload is a part of, and how many it takes.
    size: Option<(Bytes, Size)>,
}

enum Target {
    Code(i32),
    Method(String),
}

impl Template {
    fn new(spec: Spanned<Spec>, keys: &[String]) -> Result<Self, Mistake> {
        let (place, spec) = (spec.span(), spec.into_inner());
        let is_rocketmq = !spec.ext.is_empty() || spec.body.is_some() || spec.expect.is_some();
        let is_dubbo = !spec.args.is_empty() || !spec.attachments.is_empty();
        let (name, target) = match (spec.code, spec.method) {
            _ if spec.body.is_some() && spec.size.is_some() => Err("a request has a body or a size, not both"),
            _ if spec.oneway && spec.expect.is_some() => Err("a one-way request has no reply to expect"),
            (Some(code), None) if !is_dubbo => Ok((format!("code {code}"), Target::Code(code))),
            (None, Some(method)) if !is_rocketmq => Ok((method.clone(), Target::Method(method))),
            _ => Err("a request has a code, with ext, body and expect, or a method, with args and attachments"),
        }
        .map_err(|why| (place, why.into()))?;
        let field = |(key, value)| Ok((key, Pattern::new(value, keys)?));
        let values = spec.body.into_iter().chain(spec.args);
        Ok(Self {
            name: text::line(&spec.name.unwrap_or(name)),
            oneway: spec.oneway,
            expected: spec.expect.unwrap_or(vec![0]),
            target,
            fields: spec
                .ext
                .into_iter()
                .chain(spec.attachments)
                .map(field)
                .collect::<Result<_, Mistake>>()?,
            values: values
                .map(|it| Pattern::new(it, keys))
                .collect::<Result<_, _>>()?,
            size: spec.size.map(|size| (payload(size.largest()).into(), size)),
        })
    }

    fn scheme(&self) -> Scheme {
        match self.target {
            Target::Code(_) => Scheme::RocketMq,
            Target::Method(_) => Scheme::Dubbo,
        }
    }

    /// The Java types of its arguments, wide enough for the highest keys.
    fn types(&self, keys: &[Key], url: &Url) -> Result<Vec<String>, String> {
        let Target::Method(method) = &self.target else {
            return Ok(Vec::new());
        };
        let values = Vec::from_iter(
            self.values
                .iter()
                .map(|it| it.fill(|key| keys[key].highest())),
        );
        argument_types(url, method, &values, self.size.as_ref().map(|_| 0))
    }

    /// Makes it with the lowest keys and with the highest, which finds most mistakes before the run.
    fn try_out(&self, keys: &[Key], url: &Url, types: &[String]) -> Result<Payload, String> {
        self.fill(keys, |_| 0, url, types)?;
        self.fill(keys, Key::highest, url, types)
    }

    /// A key has one value throughout a request, and is drawn only if that uses it.
    fn fill(
        &self,
        keys: &[Key],
        draw: fn(&Key) -> u64,
        url: &Url,
        types: &[String],
    ) -> Result<Payload, String> {
        let mut drawn = vec![None; keys.len()];
        let mut fill =
            |it: &Pattern| it.fill(|key| *drawn[key].get_or_insert_with(|| draw(&keys[key])));
        let mut values = Vec::from_iter(self.values.iter().map(&mut fill));
        let fields = self
            .fields
            .iter()
            .map(|(key, value)| (key.clone(), fill(value)));
        let size = self
            .size
            .as_ref()
            .map(|(bytes, size)| bytes.slice(..size.next()));
        match &self.target {
            Target::Method(method) => {
                for (value, java_type) in values.iter_mut().zip(types) {
                    if split_argument(value).0.is_none() {
                        *value = format!("{java_type}:{value}");
                    }
                }
                invocation(url, method, &values, size.map(|it| it.len()), fields)
                    .map(Payload::Dubbo)
            }
            Target::Code(code) => {
                let mut command =
                    Command::new(*code).with_body(size.unwrap_or_else(|| values.concat().into()));
                command.extend(fields);
                Ok(Payload::RocketMq(command))
            }
        }
    }
}

/// Text in which `${name}` stands for a key: its start, and each key with the text behind it.
struct Pattern(String, Vec<(usize, String)>);

impl Pattern {
    fn new(value: Spanned<Value>, keys: &[String]) -> Result<Self, Mistake> {
        let mistake = |why: &str| (value.span(), why.to_owned());
        let text = scalar(value.get_ref())
            .ok_or_else(|| mistake("expected text, a number or a boolean"))?;
        let mut parts = text.split("${");
        let start = parts.next().unwrap_or_default().into();
        let rest = parts.map(|part| {
            let (name, text) = part
                .split_once('}')
                .ok_or_else(|| mistake("a ${ is not closed"))?;
            let key = keys.iter().position(|key| key == name.trim());
            Ok((
                key.ok_or_else(|| mistake(&format!("[keys] has no {name:?}")))?,
                text.into(),
            ))
        });
        Ok(Self(start, rest.collect::<Result<_, Mistake>>()?))
    }

    fn fill(&self, mut value: impl FnMut(usize) -> u64) -> String {
        let mut text = self.0.clone();
        for (key, rest) in &self.1 {
            text.extend([itoa::Buffer::new().format(value(*key)), rest]);
        }
        text
    }
}
