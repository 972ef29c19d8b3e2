//! CDR and Protobuf of the standard message that the first byte picks.
#![no_main]

use std::sync::{Arc, LazyLock};

use zerolane::msgs::*;
use zerolane::{Result, Schema, Struct};
use zerolane_fuzz::structs;

zerolane::messages! {
    "fuzz/msg";

    pub struct Nothing {}

    /// The kinds of field that the standard messages have few of.
    pub struct Rare {
        pub flags: Vec<bool>,
        pub nothings: Vec<Nothing>,
        pub words: zerolane::Bounded<String, 2>,
        pub pair: [String; 2],
        pub small: i8,
        pub wide: zerolane::Bounded<i64, 3>,
        pub short: [u16; 3],
    }
}

type Recode = fn(&[u8]) -> Result<Vec<u8>>;

fn compiled<S: Struct>() -> (Arc<Schema>, Option<Recode>) {
    (S::schema(), Some(|cdr| S::from_cdr(cdr)?.to_cdr()))
}

/// Those with a compiled reader are compared with it.
static TYPES: LazyLock<Vec<(Arc<Schema>, Option<Recode>)>> = LazyLock::new(|| {
    let compiled = [
        compiled::<Rare>(),
        compiled::<containers::Sealed>(),
        compiled::<nav_msgs::Odometry>(),
        compiled::<sensor_msgs::CameraInfo>(),
        compiled::<sensor_msgs::JointState>(),
        compiled::<sensor_msgs::PointCloud2>(),
        compiled::<tf2_msgs::TFMessage>(),
        compiled::<vision_msgs::Detection3DArray>(),
    ];
    compiled.into_iter().chain(all().map(|schema| (schema, None))).collect()
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    TYPES.iter().enumerate().flat_map(|(index, (schema, _))| {
        let (cdr, index) = (structs::example(schema), u8::try_from(index).unwrap());
        [schema.cdr_to_protobuf(&cdr).unwrap(), cdr].map(|rest| [vec![index], rest].concat())
    })
}

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some((&index, bytes)) = input.split_first() else { return };
    let (schema, compiled) = &TYPES[usize::from(index) % TYPES.len()];
    let cdr = structs::check(schema, bytes);
    if let Some(recode) = compiled {
        assert_eq!(recode(bytes).ok(), cdr);
    }
}
