//! Small ONNX files, written field by field as onnx.proto numbers them.

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 127 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

fn number(tag: u64, value: u64) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

fn nested(tag: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(tag << 3 | 2), varint(bytes.as_ref().len() as u64), bytes.as_ref().to_vec()].concat()
}

/// `name:type:size,size`, where the type is ONNX's number and a size may be a name.
fn port(tag: u64, text: &str) -> Vec<u8> {
    let [name, dtype, shape] = text.split(':').collect::<Vec<_>>()[..] else { panic!("{text}") };
    let dimension =
        |size: &str| nested(1, size.parse().map_or_else(|_| nested(2, size), |size| number(1, size)));
    let shape: Vec<u8> = shape.split(',').flat_map(dimension).collect();
    let tensor = [number(1, dtype.parse().unwrap()), nested(2, shape)].concat();
    nested(tag, [nested(1, name), nested(2, nested(1, tensor))].concat())
}

/// Each node is its output, its operator and its inputs.
fn write(path: &str, inputs: &[&str], nodes: &[&[&str]], outputs: &[&str]) {
    let node = |words: &&[&str]| {
        let inputs: Vec<u8> = words[2..].iter().flat_map(|name| nested(1, name)).collect();
        nested(1, [inputs, nested(2, words[0]), nested(4, words[1])].concat())
    };
    let ports = inputs.iter().map(|text| port(11, text)).chain(outputs.iter().map(|text| port(12, text)));
    let graph: Vec<u8> = nodes.iter().map(node).chain([nested(2, "test")]).chain(ports).flatten().collect();
    std::fs::write(path, [number(1, 8), nested(7, graph), nested(8, number(2, 13))].concat()).unwrap();
}

/// The sum and the product of two inputs.
pub fn arithmetic() -> &'static str {
    let nodes: &[&[&str]] = &[&["sum", "Add", "a", "b"], &["product", "Mul", "a", "b"]];
    write("arithmetic.onnx", &["a:1:n,3", "b:1:n,3"], nodes, &["sum:1:n,3", "product:1:n,3"]);
    "arithmetic.onnx"
}

/// The indices of the elements that are not 0, however many those are.
pub fn nonzero() -> &'static str {
    write("nonzero.onnx", &["x:1:n"], &[&["found", "NonZero", "x"]], &["found:7:1,count"]);
    "nonzero.onnx"
}

/// Its second output has the input's names for its sizes, but the other way round.
pub fn misnamed() -> &'static str {
    let nodes: &[&[&str]] = &[&["negated", "Neg", "x"], &["turned", "Transpose", "x"]];
    write("misnamed.onnx", &["x:1:h,w"], nodes, &["negated:1:h,w", "turned:1:h,w"]);
    "misnamed.onnx"
}

/// Classifies a picture as red, green or blue, by the mean of each channel.
pub fn colours() -> &'static str {
    let nodes: &[&[&str]] = &[&["means", "GlobalAveragePool", "picture"], &["scores", "Flatten", "means"]];
    write("colours.onnx", &["picture:1:batch,3,32,48"], nodes, &["scores:1:batch,3"]);
    "colours.onnx"
}
