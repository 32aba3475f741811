//! The methods and classes of a service, as a Java provider publishes them.
//!
//! Anyone who can write to the registry can write one. The names of methods and classes are checked
//! here; those of fields and constants may be any text.

mod java_type;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;

pub use self::java_type::{JavaType, is_identifier};
use crate::text;

pub struct Definition {
    pub interface: JavaType,
    /// By name, and then by parameters.
    pub methods: Vec<Method>,
    /// How many methods were left out, because Java could not have declared them.
    pub unreadable: usize,
    classes: BTreeMap<String, Class>,
}

impl Definition {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let published: Published = text::read_json(json).map_err(|error| {
            // serde's own text can quote the definition, which holds the provider's token.
            let (line, column) = (error.line(), error.column());
            format!("the service's definition is malformed at line {line}, column {column}")
        })?;
        let name = &published.canonical_name;
        // Only the JVM's name tells an outer class from a package.
        let jvm_name = published.parameters.interface.as_ref().unwrap_or(name);
        let package = jvm_name.rsplit_once('.').map_or("", |(package, _)| package);
        let parse = |text: &str| JavaType::parse(text, package);
        let interface = parse(name).ok_or_else(|| {
            format!(
                "the definition is of \"{}\", which is no Java interface",
                text::excerpt(name)
            )
        })?;

        let method = |it: &PublishedMethod| {
            Some(Method {
                name: Some(it.name.clone()).filter(|name| is_identifier(name))?,
                parameters: it
                    .parameter_types
                    .iter()
                    .map(|it| parse(it))
                    .collect::<Option<_>>()?,
                result: parse(&it.return_type).unwrap_or_else(JavaType::any),
            })
        };
        let mut methods = Vec::from_iter(published.methods.iter().filter_map(method));
        let unreadable = published.methods.len() - methods.len();
        // Reflection gives them in any order, and twice if two interfaces declare them.
        methods.sort_by_cached_key(Method::signature);
        methods.dedup_by_key(|it| it.signature());

        let class = |it: PublishedType| {
            let name = parse(&it.name).filter(JavaType::is_application_class)?;
            let field = |(name, of): (String, Property)| {
                let (Property::Name(of) | Property::Nested { name: of }) = of;
                (name, parse(&of).unwrap_or_else(JavaType::any))
            };
            let class = match (it.enums.is_empty(), it.properties.is_empty()) {
                (false, _) => Class::Enum(it.enums),
                (true, false) => Class::Fields(it.properties.into_iter().map(field).collect()),
                // An interface, or the like: its instances are of classes that are not named here.
                (true, true) => return None,
            };
            Some((name.class, class))
        };
        let classes = published.types.into_iter().filter_map(class).collect();
        Ok(Self {
            interface,
            methods,
            unreadable,
            classes,
        })
    }

    /// What is known of one of the application's own classes.
    pub fn class(&self, of: &JavaType) -> Option<&Class> {
        self.classes.get(&of.class).filter(|_| of.dimensions == 0)
    }
}

pub struct Method {
    pub name: String,
    pub parameters: Vec<JavaType>,
    pub result: JavaType,
}

impl Method {
    /// Such as `find(java.util.List)`: what tells it from its overloads.
    pub fn signature(&self) -> String {
        let types = Vec::from_iter(self.parameters.iter().map(JavaType::erased));
        format!("{}({})", self.name, types.join(", "))
    }
}

/// Such as `find(java.util.List<java.lang.Long>)`.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = Vec::from_iter(self.parameters.iter().map(JavaType::to_string));
        write!(f, "{}({})", self.name, types.join(", "))
    }
}

pub enum Class {
    Enum(BTreeSet<String>),
    /// Those of its superclasses too.
    Fields(BTreeMap<String, JavaType>),
}

/// Dubbo's `FullServiceDefinition`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    canonical_name: String,
    #[serde(default)]
    methods: Vec<PublishedMethod>,
    #[serde(default)]
    types: Vec<PublishedType>,
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
struct Parameters {
    interface: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PublishedMethod {
    name: String,
    parameter_types: Vec<String>,
    return_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PublishedType {
    #[serde(rename = "type")]
    name: String,
    enums: BTreeSet<String>,
    properties: BTreeMap<String, Property>,
}

/// Dubbo 3 names a field's type, where 2.7 describes it in place.
#[derive(Deserialize)]
#[serde(untagged)]
enum Property {
    Name(String),
    Nested {
        #[serde(rename = "type")]
        name: String,
    },
}
