//! `Locale`.

use std::fmt;
use std::str::FromStr;

use super::misspelled;
use crate::java::class::Kind;
use crate::java::error::Result;
use crate::java::known::{Forms, Getters, field};
use crate::java::stream::lower::jdk;
use crate::java::{Error, Object, Value};

/// A `java.util.Locale`, as Java prints it: `"en_US"`, `"zh_CN_#Hans"`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Locale(pub String);

impl Locale {
    /// In the order of [`PARTS`].
    fn parts(&self) -> [&str; 5] {
        let (base, tail) = self.0.split_once("_#").unwrap_or((&self.0, ""));
        let mut base = base.splitn(3, '_');
        let [language, country, variant] = [(); 3].map(|()| base.next().unwrap_or_default());
        // A script has four letters, and an extension starts with one.
        let (script, extensions) = match tail.split_once(['_', '-']).unwrap_or((tail, "")) {
            (script, rest) if script.len() == 4 => (script, rest),
            _ => ("", tail),
        };
        [language, country, variant, script, extensions]
    }

    fn from_parts([language, country, variant, script, extensions]: [&str; 5]) -> Self {
        let tail = [script, extensions].join("_");
        let tail = tail.trim_matches('_');
        let mut text = language.to_owned();
        if [country, variant, tail] != [""; 3] {
            text += &format!("_{country}");
        }
        if !variant.is_empty() {
            text += &format!("_{variant}");
        }
        if !tail.is_empty() {
            text += &format!("_#{tail}");
        }
        Self(text)
    }
}

impl FromStr for Locale {
    type Err = Error;

    /// Refuses what Java would read as another locale, such as the language tag `en-US`.
    fn from_str(text: &str) -> Result<Self> {
        let locale = Self(text.into());
        let [language, country, ..] = locale.parts();
        let is_valid = text.len() <= MAX_BYTES
            && text.bytes().all(|byte| byte.is_ascii_graphic())
            && !language.contains(char::is_uppercase)
            && !country.contains(char::is_lowercase);
        let valid = is_valid.then_some(locale);
        valid.ok_or_else(|| misspelled(Self::CLASS, "en_US"))
    }
}

impl fmt::Display for Locale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Forms for Locale {
    const CLASS: &str = "java.util.Locale";
    const HESSIAN: &str = "com.alibaba.com.caucho.hessian.io.LocaleHandle";

    fn from_hessian(object: &Object) -> Option<Self> {
        short_text(field(object, "value")).map(Self)
    }

    fn to_hessian(&self) -> Result<Object> {
        Ok(jdk(
            Self::HESSIAN,
            Kind::Plain,
            [("value", self.0.as_str().into())],
        ))
    }

    fn from_stream(object: &Object) -> Option<Self> {
        let [a, b, c, d, e] = PARTS.map(|name| short_text(field(object, name)));
        Some(Self::from_parts([&a?, &b?, &c?, &d?, &e?]))
    }

    /// No getter gives the extensions whole, so a locale that has any stays a map.
    fn from_getters(getters: &Getters) -> Option<Self> {
        let has_extensions = !getters.get("extensionKeys")?.as_list()?.is_empty();
        let [a, b, c, d, _] = PARTS.map(|name| short_text(getters.get(name)));
        Some(Self::from_parts([&a?, &b?, &c?, &d?, ""])).filter(|_| !has_extensions)
    }

    fn to_stream(&self) -> Result<Object> {
        let parts = self.parts();
        let fields = [0, 1, 2, 3, 4].map(|index| (PARTS[index], parts[index].into()));
        Ok(jdk(
            "java.util.Locale#9149081749638150636",
            Kind::Custom,
            fields,
        ))
    }
}

fn short_text(value: Option<Value>) -> Option<String> {
    value?
        .as_str()
        .filter(|text| text.len() <= MAX_BYTES)
        .map(String::from)
}

const PARTS: [&str; 5] = ["language", "country", "variant", "script", "extensions"];
const MAX_BYTES: usize = 256;
