//! A Dubbo invocation from flags.

use std::sync::{Arc, Once};

use ringwire::ClientBuilder;
use ringwire::dubbo::{Consumer, Dubbo, Invocation};
use ringwire::java::Value;

use super::argument::{self, Argument, FORM, Given};
use super::{ECHO_SIZE, overload};
use crate::flags::{self, misuse};
use crate::registry::Listing;
use crate::target::{Dial, Url};
use crate::text;

#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Dubbo request")]
pub struct DubboFlags {
    /// The method; bench defaults to echo, of the service ringwire.Echo
    #[arg(long, value_name = "NAME", value_parser = method)]
    method: Option<String>,
    /// An argument, such as 'java.lang.String:"Bo"', int:7 or com.example.User:@FILE; may be repeated.
    /// It needs no type if the provider has published its definition in the registry
    #[arg(long, value_name = "TYPE:JSON", value_parser = Given::parse, allow_negative_numbers = true)]
    arg: Vec<Given>,
    /// An attachment; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = flags::pair)]
    attachment: Vec<(String, String)>,
    /// The service, if the URL names none.
    #[arg(skip)]
    pub service: Option<&'static str>,
}

impl DubboFlags {
    pub fn default_to_echo(&mut self, size: Option<usize>) {
        let echoes = self.method.get_or_insert_with(|| "echo".into()) == "echo";
        self.service = echoes.then_some("ringwire.Echo");
        if let Some(size) = size.or((echoes && self.arg.is_empty()).then_some(ECHO_SIZE)) {
            self.arg.push(Given::Typed(Argument::of_size(size)));
        }
    }
}

/// What these values of `--method`, `--arg`, `--size` and `--attachment` would send.
pub fn invocation(
    url: &Url,
    name: &str,
    arguments: &[String],
    size: Option<usize>,
    attachments: impl Iterator<Item = (String, String)>,
) -> Result<Invocation, String> {
    let name = method(name)?;
    let arguments = with_types(url, &name, inline(arguments, size)?)?;
    Ok(compose(url, &name, &arguments, attachments).0)
}

/// The Java type of each argument of that [`invocation`].
pub fn argument_types(
    url: &Url,
    name: &str,
    arguments: &[String],
    size: Option<usize>,
) -> Result<Vec<String>, String> {
    let arguments = with_types(url, name, inline(arguments, size)?)?;
    Ok(arguments.into_iter().map(|it| it.java_type).collect())
}

fn inline(arguments: &[String], size: Option<usize>) -> Result<Vec<Given>, String> {
    let read = |text: &String| match argument::split(text).1.starts_with('@') {
        // Its file would be read for every call.
        true => Err("a scenario cannot take an argument from a file".into()),
        false => Given::parse(text),
    };
    let made_up = size.map(|size| Ok(Given::Typed(Argument::of_size(size))));
    arguments.iter().map(read).chain(made_up).collect()
}

/// Stated types are taken at their word, so they also get past a definition that is out of date.
fn with_types(url: &Url, method: &str, given: Vec<Given>) -> Result<Vec<Argument>, String> {
    if let Some(typed) = given.iter().map(|it| it.typed().cloned()).collect() {
        return Ok(typed);
    }
    match url.listing.as_ref().map(|listing| &listing.definition) {
        Some(Ok(definition)) => overload::choose(definition, method, &given),
        Some(Err(why)) => Err(format!("an argument has no type, and {why}; {FORM}")),
        None => Err(format!(
            "an argument has no type, and there is no registry to ask; {FORM}"
        )),
    }
}

/// Also returns its signature.
fn compose(
    url: &Url,
    method: &str,
    arguments: &[Argument],
    attachments: impl Iterator<Item = (String, String)>,
) -> (Invocation, String) {
    let needs_generic = arguments.iter().any(|argument| argument.generic.is_some());
    let generic = asks_for_generic(url).unwrap_or(needs_generic);
    let typed = |argument: &Argument| {
        let value = argument.generic.as_ref().filter(|_| generic);
        (
            argument.java_type.clone(),
            value.unwrap_or(&argument.value).clone(),
        )
    };
    let (types, values): (Vec<_>, Vec<_>) = arguments.iter().map(typed).unzip();
    let signature = format!("{method}({})", types.join(", "));
    let mut invocation = Invocation::new(&signature, values);
    if generic {
        invocation = invocation.generic();
    }
    for (key, value) in attachments {
        invocation = invocation.with_attachment(key, value);
    }
    (invocation, signature)
}

fn asks_for_generic(url: &Url) -> Option<bool> {
    url.parameter("generic")
        .map(|asked| asked.eq_ignore_ascii_case("true"))
}

pub struct Message {
    pub invocation: Invocation,
    /// Whether the call is generic for its arguments' sake, and not because the URL says so.
    pub chose_generic: bool,
    signature: String,
    url: String,
    listing: Option<Arc<Listing>>,
    warned: Once,
}

impl Message {
    pub fn new(url: &Url, flags: &DubboFlags, dial: &Dial) -> anyhow::Result<Self> {
        let missing = || misuse("a Dubbo request needs --method, such as --method greet");
        let method = flags.method.as_ref().ok_or_else(missing)?;
        let arguments = with_types(url, method, flags.arg.clone()).map_err(misuse)?;
        let (invocation, signature) =
            compose(url, method, &arguments, flags.attachment.iter().cloned());
        let chose_generic = invocation.is_generic() && asks_for_generic(url).is_none();

        // Of a repeated parameter the last counts, so flags override the URL.
        let is_spent = |pair: &str| url.listing.is_some() && pair.starts_with("provided-by=");
        let pairs = url.query.split('&').filter(|pair| !is_spent(pair));
        let mut parameters = Vec::from_iter(pairs.map(String::from));
        if let Some(millis) = dial.timeout.map(|time| time.as_millis().max(1)) {
            // Not always: for a method such as `heartbeat`, that key is a setting of the connection.
            let own = format!("{method}.timeout");
            parameters.extend(url.parameter(&own).map(|_| format!("{own}={millis}")));
            parameters.push(format!("timeout={millis}"));
        }
        parameters.extend(
            dial.max_frame
                .map(|bytes| format!("payload={}", bytes.min(i32::MAX as usize))),
        );
        let service = flags
            .service
            .filter(|_| url.path.is_empty())
            .unwrap_or(&url.path);
        let hosts = if url.listing.is_some() {
            ""
        } else {
            &url.hosts
        };
        Ok(Self {
            invocation,
            chose_generic,
            signature,
            url: format!("dubbo://{hosts}/{service}?{}", parameters.join("&")),
            listing: url.listing.clone(),
            warned: Once::new(),
        })
    }

    pub fn consumer(&self, builder: ClientBuilder<Dubbo>) -> Result<Consumer, ringwire::Error> {
        let builder = match &self.listing {
            Some(listing) => builder.discovery(listing.discovery()),
            None => builder,
        };
        let consumer = Consumer::with_client(builder, &self.url)?;
        if let ignored @ [_, ..] = consumer.ignored_parameters() {
            let keys = text::line(&ignored.join(", "));
            let warn = || {
                text::remark(format!(
                    "warning: these URL parameters have no effect: {keys}"
                ))
            };
            self.warned.call_once(warn);
        }
        Ok(consumer)
    }

    pub fn describe(&self) -> String {
        let signature = self.signature.replace("java.lang.", "");
        match self.invocation.arguments() {
            [Value::String(only)] => {
                format!("Dubbo {signature}, {}", text::size(only.len() as u64))
            }
            _ if self.invocation.is_generic() => format!("Dubbo {signature}, generic"),
            _ => format!("Dubbo {signature}"),
        }
    }
}

fn method(name: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_alphanumeric() || "_$".contains(c);
    match !name.is_empty() && name.chars().all(allowed) {
        true => Ok(name.into()),
        false => Err("expected the method's name alone; types go with each --arg".into()),
    }
}
