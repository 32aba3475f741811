//! Finds the types of arguments that were given without, in the service's definition.

use ringwire::dubbo::descriptor;
use serde_json::Value as Json;

use super::argument::{Argument, Given};
use crate::definition::{Class, Definition, JavaType, Method};
use crate::text;

/// The arguments, with the types of the one overload that they fit.
pub fn choose(
    definition: &Definition,
    name: &str,
    given: &[Given],
) -> Result<Vec<Argument>, String> {
    let overloads = Vec::from_iter(definition.methods.iter().filter(|it| it.name == name));
    if overloads.is_empty() {
        let mut names = Vec::from_iter(definition.methods.iter().map(|it| &it.name));
        names.dedup();
        let names = text::some_of(names);
        return Err(format!("the service has no method {name}; it has: {names}"));
    }
    let rivals = overloads
        .iter()
        .filter(|it| it.parameters.len() == given.len())
        .count();
    let (mut fits, mut misfits) = (Vec::new(), Vec::new());
    for method in overloads {
        match Fit::of(definition, method, given) {
            // `7` can be read as a string, and `"7"` as a number, but another overload may be meant.
            Ok(fit) if rivals > 1 && !fit.is_natural => {
                misfits.push(format!("{method}: it would need --arg TYPE:JSON"))
            }
            Ok(fit) => fits.push(fit),
            Err(why) => misfits.push(format!("{method}: {why}")),
        }
    }
    match fits.len() {
        0 => Err(format!("the arguments do not fit:{}", lines(misfits))),
        1 => Ok(fits.remove(0).arguments),
        _ => Err(format!(
            "the arguments fit several overloads; choose one with --arg TYPE:JSON:{}",
            lines(fits.iter().map(|fit| fit.method.to_string()))
        )),
    }
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines
        .into_iter()
        .map(|it| format!("\n  {}", text::line(&it)))
        .collect()
}

struct Fit<'a> {
    method: &'a Method,
    arguments: Vec<Argument>,
    /// Whether each piece of JSON is of the kind that its type is usually written as.
    is_natural: bool,
}

impl<'a> Fit<'a> {
    fn of(definition: &Definition, method: &'a Method, given: &[Given]) -> Result<Self, String> {
        if method.parameters.len() != given.len() {
            let count = text::counted(method.parameters.len(), "argument");
            return Err(format!("it takes {count}"));
        }
        let (mut arguments, mut is_natural) = (Vec::new(), true);
        for (declared, given) in method.parameters.iter().zip(given) {
            arguments.push(match given {
                Given::Typed(it) if is_same(&it.java_type, declared) => it.clone(),
                Given::Typed(it) => return Err(format!("{} is not {declared}", it.java_type)),
                Given::Bare(json) => {
                    let argument = Argument::new(&declared.to_string(), json)?;
                    // This fails for a number that no double holds, which is left to the provider.
                    if let Ok(json) = text::read_json(json) {
                        is_natural &= inspect(definition, declared, &json)?;
                    }
                    argument
                }
            });
        }
        Ok(Self {
            method,
            arguments,
            is_natural,
        })
    }
}

fn is_same(stated: &str, declared: &JavaType) -> bool {
    descriptor([stated]).ok() == descriptor([declared.erased()]).ok()
}

/// Tells whether the JSON is natural for the type. Fails on an unknown field or constant, which a
/// provider might drop without a word. The JSON's own nesting bounds the recursion.
fn inspect(definition: &Definition, declared: &JavaType, json: &Json) -> Result<bool, String> {
    let all = |of: JavaType, items: &mut dyn Iterator<Item = &Json>| {
        let mut is_natural = true;
        for item in items {
            is_natural &= inspect(definition, &of, item)?;
        }
        Ok(is_natural)
    };
    let is_number = declared.dimensions == 0 && NUMBERS.contains(&declared.simple_name());
    match (json, definition.class(declared)) {
        // A subclass, a stated type or a reference has fields that the definition does not list.
        (Json::Object(fields), known)
            if fields.contains_key("$ref")
                || fields.get("class").is_some_and(|it| {
                    *it != *declared.class || !matches!(known, Some(Class::Fields(_)))
                }) =>
        {
            Ok(fields.get("class").and_then(Json::as_str) == Some(&declared.class))
        }
        (Json::Object(fields), Some(Class::Fields(known))) => {
            let mut is_natural = true;
            for (name, value) in fields.iter().filter(|it| it.0 != "class") {
                let unknown = || format!("{declared} has no field {name:?}");
                let of = known
                    .get(name.trim_start_matches("super."))
                    .ok_or_else(unknown)?;
                is_natural &= inspect(definition, of, value)?;
            }
            Ok(is_natural)
        }
        (Json::String(name), Some(Class::Enum(constants))) if !constants.contains(name) => Err(
            format!("{declared} is one of: {}", text::some_of(constants)),
        ),
        (Json::String(_), Some(Class::Fields(_))) => Err(format!("{declared} is made of fields")),
        (Json::Object(entries), _) => all(declared.argument(1), &mut entries.values()),
        (Json::Array(items), _) => all(
            declared.element().unwrap_or(declared.argument(0)),
            &mut items.iter(),
        ),
        _ if declared.class == "java.lang.Object" => Ok(true),
        (Json::Number(_), _) => Ok(is_number || MILLISECONDS.contains(&declared.simple_name())),
        (Json::String(_), _) => {
            Ok(!is_number && !["boolean", "Boolean"].contains(&declared.simple_name()))
        }
        (Json::Bool(_) | Json::Null, _) => Ok(true),
    }
}

#[rustfmt::skip]
const NUMBERS: [&str; 15] = [
    "byte", "short", "int", "long", "float", "double", "Byte", "Short", "Integer", "Long", "Float",
    "Double", "Number", "BigDecimal", "BigInteger",
];
const MILLISECONDS: [&str; 4] = ["Date", "Time", "Timestamp", "Calendar"];

#[cfg(test)]
mod tests {
    use super::*;

    fn types(method: &str, arguments: &[&str]) -> Result<String, String> {
        let json = include_bytes!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/cli/definitions/orders.json"
        ));
        let given = Vec::from_iter(arguments.iter().map(|it| Given::parse(it).unwrap()));
        let chosen = choose(&Definition::parse(json).unwrap(), method, &given)?;
        Ok(Vec::from_iter(chosen.into_iter().map(|it| it.java_type)).join(" "))
    }

    #[test]
    fn the_count_and_the_json_choose_the_overload() {
        for (method, arguments, expected) in [
            ("find", &["7"][..], "long"),
            ("find", &[r#""7""#], "java.lang.String"),
            ("find", &["[1, 2]"], "java.util.List<java.lang.Long>"),
            ("find", &[r#""PAID""#, "int:3"], "shop.Status int"),
            ("find", &[r#""PAID""#, r#""3""#], "shop.Status int"),
            ("place", &[r#"{"lines": [{"sku": "a:b"}]}"#], "shop.Order"),
            ("total", &[r#"[{"price": 1.50}]"#], "shop.Order$Line[]"),
            ("cancel", &["5000000000"], "long"),
        ] {
            assert_eq!(types(method, arguments).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_doubt_or_a_misfit_names_the_candidates() {
        for (method, arguments, expected) in [
            (
                "cancel",
                &["7"][..],
                "TYPE:JSON:\n  cancel(int)\n  cancel(long)",
            ),
            ("find", &["7.5"], "find(java.lang.String): it would need"),
            (
                "place",
                &[r#"{"class":"shop.Order","totl":5}"#],
                "no field \"totl\"",
            ),
            ("find", &["true"], "\n  find(long): true is no long"),
            (
                "find",
                &["1", "2", "3"],
                "find(shop.Status, int): it takes 2 arguments",
            ),
            ("find", &[r#""LOST""#, "1"], "is one of: NEW, ON_HOLD, PAID"),
            ("find", &[r#""PAID""#, "long:1"], "long is not int"),
            (
                "place",
                &[r#"{"lines": [{"skew": 1}]}"#],
                r#"has no field "skew""#,
            ),
            ("lose", &["1"], "no method lose; it has: "),
        ] {
            let error = types(method, arguments).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
