//! Every standard struct against its own schema. bindings/python/tests checks the schemas against other implementations.

use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use super::builtin_interfaces::{Duration, Time};
use super::navigation::ErrorArea;
use super::*;
use crate::message::{Count, DType, Datum, Field, Kind, Struct};

pub fn recode<S: Struct + PartialEq + std::fmt::Debug>(cdr: &[u8]) -> crate::Result<Vec<u8>> {
    S::from_protobuf(&S::from_cdr(cdr)?.to_protobuf()?)?.to_cdr()
}

/// No number is 0 and no list is empty, so that a dropped field shows.
fn filled(schema: &Schema, random: &mut Rng) -> Datum<'static> {
    let value = |field: &Field| {
        let count = match field.count {
            Count::One => 1,
            Count::Fixed(count) => count,
            Count::AtMost(bound) => random.usize(1..=bound),
            Count::Any => random.usize(1..4),
        };
        if let Some(dtype) = field.kind.dtype() {
            let highest = if dtype == DType::Bool { 1 } else { u8::MAX };
            return Datum::Numbers((0..count * dtype.size()).map(|_| random.u8(1..=highest)).collect());
        }
        let mut item = || match &field.kind {
            Kind::Struct(nested) => filled(nested, random),
            _ => Datum::Text((0..random.usize(1..9)).map(|_| random.char('!'..'\u{2fff}')).collect()),
        };
        if field.count == Count::One { item() } else { Datum::List((0..count).map(|_| item()).collect()) }
    };
    Datum::List(schema.fields().iter().map(value).collect())
}

#[test]
fn every_type_survives_every_encoding_with_every_field_set() {
    let mut random = Rng::with_seed(6);
    for known in known() {
        let schema = (known.schema)();
        let parsed = Schema::parse(known.name, &schema.definition()).unwrap();
        assert_eq!(
            (parsed.hash(), parsed.definition(), parsed.proto()),
            (schema.hash(), schema.definition(), schema.proto())
        );
        for _ in 0..50 {
            let datum = filled(&schema, &mut random);
            let cdr = schema.encode(&datum).unwrap();
            assert_eq!((known.recode)(&cdr).unwrap(), cdr, "{}", known.name);
            assert_eq!(parsed.decode(&cdr).unwrap(), datum);
        }
    }
}

#[test]
fn cut_off_cdr_is_an_error_and_changed_bytes_do_not_panic() {
    let mut random = Rng::with_seed(7);
    for known in known() {
        let schema = (known.schema)();
        let cdr = schema.encode(&filled(&schema, &mut random)).unwrap();
        assert!(
            (0..cdr.len())
                .all(|len| (known.recode)(&cdr[..len]).is_err() && schema.decode(&cdr[..len]).is_err())
        );
        assert!(schema.decode(&[&cdr[..], &[0; 4]].concat()).is_err());
        let protobuf = schema.cdr_to_protobuf(&cdr).unwrap();
        assert!(protobuf.is_empty() || schema.protobuf_to_cdr(&protobuf[..protobuf.len() - 1]).is_err());
        for _ in 0..300 {
            let [cdr, protobuf] = [&cdr, &protobuf].map(|bytes| {
                bytes
                    .iter()
                    .map(|&byte| if random.usize(..bytes.len()) < 2 { random.u8(..) } else { byte })
                    .collect::<Vec<_>>()
            });
            assert_eq!((known.recode)(&cdr).is_ok(), schema.decode(&cdr).is_ok());
            assert!(schema.protobuf_to_cdr(&protobuf).iter().all(|cdr| (known.recode)(cdr).is_ok()));
        }
    }
}

#[test]
fn small_inputs_cannot_ask_for_large_allocations() {
    let huge = sensor_msgs::JointState::from_cdr(&[[0, 1, 0, 0], [0; 4], [0; 4], [0; 4], [0xff; 4]].concat());
    assert!(huge.unwrap_err().to_string().contains("ends after 20 bytes"));
    let zeros = Schema::parse("a/msg/A", "float64[4000000000] values").unwrap();
    assert!(zeros.protobuf_to_cdr(&[]).unwrap_err().to_string().contains("far more"));
    assert!(Schema::parse("a/msg/A", "A[] children").unwrap_err().to_string().contains("contains itself"));
}

#[test]
fn one_name_means_one_type_within_a_definition() {
    let with_point = |point| {
        Schema::parse("a/msg/A", &format!("geometry_msgs/PoseStamped a\nMSG: geometry_msgs/Point\n{point}"))
    };
    assert!(with_point("float64 x\nfloat64 y\nfloat64 z").is_ok());
    assert!(with_point("int8 x").unwrap_err().to_string().contains("its own geometry_msgs/msg/Point"));
}

#[test]
fn a_constant_is_no_struct() {
    let error = Schema::parse("a/msg/A", "B X=1\nMSG: B\n").unwrap_err();
    assert!(error.to_string().contains("line 1 of the definition, \"B X=1\", has a struct as a constant"));
}

#[test]
fn big_endian_cdr_is_read() {
    let header = std_msgs::Header::from_cdr(b"\0\0\0\0\0\0\x01\x02\0\0\0\x03\0\0\0\x04map\0").unwrap();
    assert_eq!(header, std_msgs::Header { stamp: Time { sec: 258, nanosec: 3 }, frame_id: "map".into() });
}

#[test]
fn time_arithmetic_is_checked() {
    let (before, span) = (Time::from_nanos(-1).unwrap(), Duration { sec: 1, nanosec: 2 });
    assert_eq!((before.sec, before.nanosec), (-1, 999_999_999));
    assert_eq!(before.checked_add(span), Some(Time { sec: 1, nanosec: 1 }));
    assert_eq!(before.checked_since(Time::default()).unwrap().as_nanos(), -1);
    assert_eq!(
        (Time { sec: i32::MAX, nanosec: 0 }.checked_add(span), span.checked_mul(1 << 31)),
        (None, None)
    );
    assert_eq!(Time { sec: i32::MIN, nanosec: 0 }.checked_sub(span), None);
    assert_eq!(Time::try_from(SystemTime::from(before)).unwrap(), before);
    assert!(Time::try_from(UNIX_EPOCH + std::time::Duration::from_secs(1 << 31)).is_err());
    assert_eq!(Duration::try_from(std::time::Duration::try_from(span).unwrap()).unwrap(), span);
    assert!(std::time::Duration::try_from(span.checked_mul(-1).unwrap()).is_err());
}

#[test]
fn error_codes_fall_into_their_areas() {
    let names = [0, 1, 1000, 1999, 2000, 3000, 4000, 6000, 7000, 8000, 9999, 10_000]
        .map(|code| ErrorArea::of(code).map_or("-", ErrorArea::name));
    assert_eq!(names.join(" "), "ok - control control - localisation recovery planning map routing task -");
    assert_eq!((ErrorArea::Planning.code(3), ErrorArea::Planning.code(1000)), (Some(6003), None));
}
