//! `.msg` text, and after a NUL a message of that type.
#![no_main]

use zerolane::{Schema, msgs};
use zerolane_fuzz::structs;

const NAME: &str = "a/msg/A";

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let written = [
        "Header header # when\nB[<=2] b\nstring<=3[2] s\nbyte[] d\nchar C = 1\nbool f true\n===\nMSG: B\n",
        "geometry_msgs/PoseStamped p\nb/B q\n===\nMSG: b/B\nC c\n===\nMSG: b/C\nint64[2] n [1, 2]\n",
    ];
    let schemas = written.map(|text| (text.to_owned(), Schema::parse(NAME, text).unwrap()));
    let all = msgs::all().map(|schema| (schema.definition(), schema)).chain(schemas);
    all.map(|(text, schema)| [text.into_bytes(), structs::example(&schema)].join(&0))
}

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let Ok(text) = str::from_utf8(parts.next().unwrap_or_default()) else { return };
    let schema = match Schema::parse(NAME, text) {
        Ok(schema) => schema,
        Err(error) => return assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    };
    // A peer gets the definition as we write it, and has to find the same type there.
    let again = Schema::parse(NAME, &schema.definition()).unwrap();
    assert_eq!(
        (again.hash(), again.definition(), again.proto()),
        (schema.hash(), schema.definition(), schema.proto())
    );
    assert_eq!(layout(&again, &mut 1000), layout(&schema, &mut 1000));
    if let Some(message) = parts.next().filter(|_| zeros(&schema, &mut 1000) <= 4096) {
        assert_eq!(structs::check(&schema, message), structs::check(&again, message));
    }
}

/// The first fields, with those of each nested type in place.
fn layout(schema: &Schema, budget: &mut usize) -> Vec<String> {
    let mut lines = Vec::new();
    for field in schema.fields() {
        let Some(left) = budget.checked_sub(1) else { break };
        *budget = left;
        lines.push(format!("{} {:?} {:?}", field.name, field.count, field.kind.dtype()));
        if let zerolane::Kind::Struct(nested) = &field.kind {
            lines.extend(layout(nested, budget));
        }
    }
    lines
}

/// About how many values an empty Protobuf unfolds to. Millions are allowed, but slow.
fn zeros(schema: &Schema, budget: &mut usize) -> usize {
    let mut sum = 1_usize;
    for field in schema.fields() {
        let Some(left) = budget.checked_sub(1) else { return usize::MAX };
        *budget = left;
        let count = if let zerolane::Count::Fixed(count) = field.count { count } else { 1 };
        let each = if let zerolane::Kind::Struct(nested) = &field.kind { zeros(nested, budget) } else { 1 };
        sum = sum.saturating_add(each.saturating_mul(count));
    }
    sum
}
