//! Writes small `.tflite` files.

#[derive(Clone)]
pub enum Field {
    Absent,
    /// A number of up to 32 bits.
    Word(i32),
    /// The number of items, and their bytes.
    Vector(usize, Vec<u8>),
    Table(Vec<Field>),
    Tables(Vec<Field>),
}

use Field::*;

pub fn ints(items: &[i32]) -> Field {
    Vector(items.len(), items.iter().flat_map(|item| item.to_le_bytes()).collect())
}

pub fn floats(items: &[f32]) -> Vec<u8> {
    items.iter().flat_map(|item| item.to_le_bytes()).collect()
}

pub fn text(text: &str) -> Field {
    Vector(text.len(), [text.as_bytes(), &[0]].concat())
}

/// Appends what the offset at `from` refers to.
fn refer(out: &mut Vec<u8>, from: usize, field: &Field) {
    let pad = |out: &mut Vec<u8>| out.resize((out.len() + 4).next_multiple_of(8) - 4, 0);
    let (mut first, mut children) = (0, &[][..]);
    match field {
        Table(fields) => {
            pad(out);
            let layout = out.len();
            let size = 4 + 4 * fields.len();
            let places =
                (4..).step_by(4).zip(fields).map(|(at, field)| if let Absent = field { 0 } else { at });
            out.extend(
                [4 + 2 * fields.len(), size].into_iter().chain(places).flat_map(|n| (n as u16).to_le_bytes()),
            );
            pad(out);
            (first, children) = (out.len() - layout, fields);
        }
        Tables(tables) => (first, children) = (tables.len(), tables),
        Vector(count, _) => first = *count,
        Absent | Word(_) => {}
    }
    pad(out);
    let start = out.len();
    out[from..from + 4].copy_from_slice(&((start - from) as u32).to_le_bytes());
    out.extend((first as u32).to_le_bytes());
    if let Vector(_, bytes) = field {
        out.extend(bytes);
    }
    out.extend(
        children.iter().flat_map(|child| if let Word(word) = child { word.to_le_bytes() } else { [0; 4] }),
    );
    for (at, child) in children.iter().enumerate().filter(|(_, child)| !matches!(child, Absent | Word(_))) {
        refer(out, start + 4 + 4 * at, child);
    }
}

pub const F32: i32 = 0;
pub const I32: i32 = 2;
pub const I8: i32 = 9;

/// A model of one subgraph, whose first tensor is its input and whose last is its output.
#[derive(Default)]
pub struct Model {
    tensors: Vec<Vec<Field>>,
    buffers: Vec<Field>,
    codes: Vec<Field>,
    operators: Vec<Field>,
    pub signatures: Vec<Field>,
}

impl Model {
    pub fn tensor(&mut self, name: &str, elem: i32, shape: &[i32], data: &[u8]) -> i32 {
        self.buffers.push(Table(vec![if data.is_empty() {
            Absent
        } else {
            Vector(data.len(), data.into())
        }]));
        let mut fields = vec![ints(shape), Word(elem), Word(self.buffers.len() as i32), text(name)];
        fields.resize(8, Absent);
        self.tensors.push(fields);
        self.tensors.len() as i32 - 1
    }

    /// Quantizes the last tensor, along its first dimension if there are several scales.
    pub fn quantize(&mut self, scales: &[f32], zero_point: i64) {
        let zero_points = Vector(scales.len(), zero_point.to_le_bytes().repeat(scales.len()));
        let parameters = vec![Absent, Absent, Vector(scales.len(), floats(scales)), zero_points];
        self.tensors.last_mut().unwrap()[4] = Table(parameters);
    }

    pub fn sparsify(&mut self, parameters: Field) {
        self.tensors.last_mut().unwrap()[6] = parameters;
    }

    /// Gives the last tensor a shape with open sizes.
    pub fn open(&mut self, signature: &[i32]) {
        self.tensors.last_mut().unwrap()[7] = ints(signature);
    }

    /// Adds an operator that writes the last tensor. `options` starts with the tag of its table.
    pub fn operator(&mut self, code: i32, inputs: &[i32], options: &[i32]) {
        let mut fields =
            vec![Word(self.codes.len() as i32), ints(inputs), ints(&[self.tensors.len() as i32 - 1])];
        if let [tag, options @ ..] = options {
            fields.extend([Word(*tag), Table(options.iter().copied().map(Word).collect())]);
        }
        self.operators.push(Table(fields));
        self.codes.push(Table(vec![Word(code.min(127)), text("Mystery"), Word(1), Word(code)]));
    }

    pub fn bytes(&self) -> Vec<u8> {
        let tensors = Tables(self.tensors.iter().cloned().map(Table).collect());
        let output = ints(&[self.tensors.len() as i32 - 1]);
        let subgraphs =
            Tables(vec![Table(vec![tensors, ints(&[0]), output, Tables(self.operators.clone())])]);
        let buffers = Tables([&[Table(vec![])], &self.buffers[..]].concat());
        let (codes, signatures) = (Tables(self.codes.clone()), Tables(self.signatures.clone()));
        let mut out = b"....TFL3".to_vec();
        refer(
            &mut out,
            0,
            &Table(vec![Word(3), codes, subgraphs, Absent, buffers, Absent, Absent, signatures]),
        );
        out
    }
}
