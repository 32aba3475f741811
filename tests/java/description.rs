//! Spells out values in the same words as the Java peer's `Description`.

use ringwire::java::Value;

pub fn describe(values: &[Value]) -> String {
    let mut description = Description::default();
    values.iter().for_each(|value| description.add(value));
    description.text
}

#[derive(Default)]
struct Description {
    text: String,
    seen: Vec<Value>,
}

impl Description {
    fn add(&mut self, value: &Value) {
        if let Some(scalar) = scalar(value) {
            self.text += &scalar;
        } else if let Some(number) = self.seen.iter().position(|seen| seen.is_same(value)) {
            self.text += &format!("@{number}");
        } else {
            self.seen.push(value.clone());
            self.composite(value);
        }
        self.text.push(',');
    }

    fn composite(&mut self, value: &Value) {
        match value {
            Value::List(list) => {
                self.text += list
                    .class()
                    .filter(|&class| class != "java.util.ArrayList")
                    .unwrap_or("");
                self.text.push('(');
                list.iter().for_each(|item| self.add(&item));
            }
            Value::Map(map) => {
                self.text += &format!("{}(=", map.class().unwrap_or(""));
                map.iter()
                    .flat_map(<[Value; 2]>::from)
                    .for_each(|child| self.add(&child));
            }
            Value::Object(object) => {
                self.text += &format!("{}(", object.class());
                let mut fields: Vec<_> = object.fields().collect();
                fields.sort_by_key(|(name, _)| *name);
                for (name, value) in fields {
                    self.text += &format!("{name}=");
                    self.add(&value);
                }
            }
            _ => unreachable!(),
        }
        self.text.push(')');
    }
}

fn scalar(value: &Value) -> Option<String> {
    let double = |number: f64| {
        format!(
            "d{:x}",
            if number.is_nan() {
                f64::NAN
            } else {
                number + 0.0
            }
            .to_bits()
        )
    };
    Some(match value {
        Value::Null => "null".into(),
        Value::Bool(bool) => bool.to_string(),
        Value::Byte(_) | Value::Short(_) | Value::Int(_) => format!("i{}", value.as_i64()?),
        Value::Long(number) => format!("l{number}"),
        Value::Float(number) => double((*number).into()),
        Value::Double(number) => double(*number),
        Value::Char(unit) => format!("s1:{unit}"),
        Value::String(text) => format!("s{}", java_hash(0, text.encode_utf16().map(i32::from))),
        Value::Bytes(bytes) => format!(
            "b{}",
            java_hash(1, bytes.iter().map(|&byte| (byte as i8).into()))
        ),
        Value::Date(millis) => format!("t{millis}"),
        Value::Object(object) => match object.fields().collect::<Vec<_>>().as_slice() {
            [("name", Value::String(text))] => format!("{}.{text}", object.class()),
            _ if object.class().starts_with("peer.") => return None,
            // Dates, numbers and their like print as their class and their text.
            _ => {
                let json = serde_json::to_value(value).ok()?;
                let text = json.get("value")?.to_string();
                format!("{}.{}", json["class"].as_str()?, text.trim_matches('"'))
            }
        },
        _ => return None,
    })
}

fn java_hash(start: i32, items: impl Iterator<Item = i32>) -> String {
    let (len, hash) = items.fold((0, start), |(len, hash), item| {
        (len + 1, hash.wrapping_mul(31).wrapping_add(item))
    });
    format!("{len}:{hash}")
}
