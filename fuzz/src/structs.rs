//! The properties of CDR and Protobuf under a schema.

use zerolane::{Count, Datum, Field, Kind, Schema};

/// CDR in which every sequence has an item.
pub fn example(schema: &Schema) -> Vec<u8> {
    fn filled(schema: &Schema) -> Datum<'static> {
        let value = |field: &Field| {
            let count = if let Count::Fixed(count) = field.count { count } else { 1 };
            let item = match (&field.kind, field.kind.dtype()) {
                (_, Some(dtype)) => return Datum::Numbers(vec![1; count * dtype.size()].into()),
                (Kind::Struct(nested), _) => filled(nested),
                _ => Datum::Text("a".into()),
            };
            if field.count == Count::One { item } else { Datum::List(vec![item; count]) }
        };
        Datum::List(schema.fields().iter().map(value).collect())
    }
    schema.encode(&filled(schema)).unwrap()
}

/// Takes `bytes` as CDR and as Protobuf. What either accepts survives both. Returns the CDR as we write it.
pub fn check(schema: &Schema, bytes: &[u8]) -> Option<Vec<u8>> {
    if let Ok(cdr) = schema.protobuf_to_cdr(bytes) {
        assert_eq!(recode(schema, &schema.decode(&cdr).unwrap()), cdr);
    }
    schema.decode(bytes).ok().map(|datum| recode(schema, &datum))
}

fn recode(schema: &Schema, datum: &Datum<'_>) -> Vec<u8> {
    let cdr = schema.encode(datum).unwrap();
    assert_eq!(&schema.decode(&cdr).unwrap(), datum);
    match schema.protobuf_to_cdr(&schema.cdr_to_protobuf(&cdr).unwrap()) {
        Ok(again) => assert_eq!(again, cdr),
        Err(error) => assert!(error.to_string().contains("far more than its size"), "{error}"),
    }
    cdr
}
