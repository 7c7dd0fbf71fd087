//! Instruction tables: one row per instruction, read by selection, allocation and encoding alike.
//!
//! A row is `mnemonic | operands | encoding | what it implements`. The encoding is the target's affair.
//!
//! An operand is `role:place`. The role is `o` for the result, `a`, `b` or `c` for an input, and two letters
//! where the result overwrites that input. The place is a register (`r` general, `v` vector, `k` mask), memory
//! (`m` as wide as the instruction, `m/2` half that, `m4` four bytes), either (`v/m`), or `imm`.
//!
//! The last column lists `op.kind`, where the kind is that of the last input, or `op.kind>kind` with the result's
//! too, and `=N` if the op needs that immediate. `vector` is any kind that a vector register of 16 bytes holds.
//! An op that kernel IR lacks is the target's own. Rows that implement
//! the same op are alternatives among which the allocator chooses. The traits are `commutes` (`a` and `b` may
//! swap), `broadcasts` (memory may be one lane) and `tests` (the result is a condition code).

use cwise_kernel::{Op, Scalar, Ty};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    General,
    Vector,
    Mask,
}

/// The types that instructions tell apart. The number of lanes only sets an instruction's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    I32,
    I64,
    F32,
    F64,
    Bools,
    I32s,
    F32s,
    I64s,
    F64s,
}

const KINDS: usize = 10;

impl Kind {
    #[inline]
    pub fn of(ty: Ty) -> Kind {
        match (ty.scalar, ty.is_vector()) {
            (Scalar::Bool, false) => Kind::Bool,
            (Scalar::Bool, true) => Kind::Bools,
            (Scalar::I32, false) => Kind::I32,
            (Scalar::I32, true) => Kind::I32s,
            (Scalar::F32, false) => Kind::F32,
            (Scalar::F32, true) => Kind::F32s,
            (Scalar::F64, false) => Kind::F64,
            (Scalar::F64, true) => Kind::F64s,
            (Scalar::I64, true) => Kind::I64s,
            (Scalar::I64 | Scalar::Ptr, _) => Kind::I64,
        }
    }

    fn named(name: &str) -> &'static [Kind] {
        use Kind::*;
        match name {
            "bool" => &[Bool],
            "i32" => &[I32],
            "i64" => &[I64],
            "int" => &[I32, I64],
            "f32" => &[F32],
            "f64" => &[F64],
            "float" => &[F32, F64],
            "boolx" => &[Bools],
            "i32x" => &[I32s],
            "f32x" => &[F32s],
            "i64x" => &[I64s],
            "f64x" => &[F64s],
            "vector" => &[F32, F64, Bools, I32s, F32s],
            "any" => &[Bool, I32, I64, F32, F64, Bools, I32s, F32s, I64s, F64s],
            _ => panic!("`{name}` is no kind"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Bytes(u8),
    /// The instruction's width divided by this.
    Part(u8),
}

impl Extent {
    pub fn bytes(self, width: u8) -> u8 {
        match self {
            Extent::Bytes(bytes) => bytes,
            Extent::Part(parts) => width >> parts.trailing_zeros(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Operand {
    pub is_result: bool,
    pub input: Option<u8>,
    pub class: Option<Class>,
    pub memory: Option<Extent>,
}

impl Operand {
    fn parse(text: &str) -> Operand {
        let (role, place) = text.split_once(':').unwrap_or(("", text));
        let class = match place.as_bytes()[0] {
            b'r' => Some(Class::General),
            b'v' => Some(Class::Vector),
            b'k' => Some(Class::Mask),
            _ => None,
        };
        let number = |digits: &str| digits.parse().expect("a memory size is a number");
        let memory = place.split_once('m').filter(|_| place != "imm").map(|(_, size)| match size {
            "" => Extent::Part(1),
            _ => size
                .strip_prefix('/')
                .map_or_else(|| Extent::Bytes(number(size)), |n| Extent::Part(number(n))),
        });
        let input = role.bytes().find(|&letter| letter != b'o').map(|letter| letter - b'a');
        Operand { is_result: role.starts_with('o'), input, class, memory }
    }

    pub fn is_immediate(&self) -> bool {
        self.class.is_none() && self.memory.is_none()
    }
}

pub struct Row {
    pub mnemonic: &'static str,
    pub operands: SmallVec<[Operand; 4]>,
    pub encoding: &'static str,
    pub broadcasts: bool,
    pub memory: Option<Extent>,
    pub implements: &'static str,
}

/// One way to run an op: a row, with its constraints in terms of the op's inputs.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub row: u16,
    /// The row's `a` is the op's `b`, and the other way round.
    pub swaps: bool,
    /// The input that the result overwrites.
    pub tied: Option<u8>,
    /// The input that may be in memory.
    pub memory: Option<u8>,
}

/// The ways to run one op on one kind.
#[derive(Debug)]
pub struct Choice {
    pub forms: SmallVec<[Form; 6]>,
    /// The immediate that the op needs or, if it `tests`, the condition under which it holds.
    pub imm: i64,
    pub tests: bool,
    pub commutes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChoiceId(u16);

/// A kernel op, or one of the target's own, which are numbered after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpId(pub u16);

impl From<Op> for OpId {
    fn from(op: Op) -> OpId {
        OpId(op as u16)
    }
}

pub struct Table {
    pub rows: Vec<Row>,
    ops: FxHashMap<&'static str, OpId>,
    choices: Vec<Choice>,
    /// By [`Table::key`], one more than the index of the choice.
    index: Vec<u16>,
}

impl Table {
    /// Reads the rows of `text` that `is_available` accepts. The text is built in, so a fault in it is a panic.
    pub fn parse(text: &'static str, mut is_available: impl FnMut(&Row) -> bool) -> Table {
        let ops = Op::ALL.iter().map(|&op| (op.name(), op.into())).collect();
        let mut table = Table { rows: Vec::new(), ops, choices: Vec::new(), index: Vec::new() };
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with(';')) {
            let mut columns = line.split('|').map(str::trim_ascii);
            let [mnemonic, operands, encoding, implements] =
                std::array::from_fn(|_| columns.next().expect("a row has four columns"));
            let operands: SmallVec<_> = operands.split_ascii_whitespace().map(Operand::parse).collect();
            let memory = operands.iter().find_map(|operand: &Operand| operand.memory);
            let broadcasts = implements.ends_with("broadcasts");
            let row = Row { mnemonic, operands, encoding, broadcasts, memory, implements };
            table.add(is_available(&row), row);
        }
        table
    }

    fn add(&mut self, is_available: bool, row: Row) {
        let input =
            |is_it: fn(&Operand) -> bool| row.operands.iter().filter(|o| is_it(o)).find_map(|o| o.input);
        let (tied, memory) = (input(|o| o.is_result), input(|o| o.memory.is_some()));
        let takes_immediate = input(Operand::is_immediate).is_some();
        let (commutes, tests) = (row.implements.contains("commutes"), row.implements.contains("tests"));
        let form = Form { row: self.rows.len() as u16, swaps: false, tied, memory };
        let swap = |input: Option<u8>| input.map(|i| if i < 2 { 1 - i } else { i });
        let swapped = Form { swaps: true, tied: swap(tied), memory: swap(memory), ..form };
        let forms = &[form, swapped][..1 + usize::from(commutes && !takes_immediate)];
        for (name, rest) in row.implements.split_ascii_whitespace().filter_map(|word| word.split_once('.')) {
            // An op keeps its number on every CPU, so that all can share one set of rules.
            let fresh = OpId(self.ops.len() as u16);
            let op = *self.ops.entry(name).or_insert(fresh);
            self.index.resize(self.ops.len() * KINDS * KINDS * 2, 0);
            let (kinds, imm) = rest.split_once('=').unwrap_or((rest, "0"));
            let (inputs, results) = kinds.split_once('>').unwrap_or((kinds, "any"));
            for &input in Kind::named(inputs).iter().filter(|_| is_available) {
                let keys = Kind::named(results).iter().map(|&to| Self::key(op, input, to, takes_immediate));
                match keys.clone().map(|key| self.index[key]).find(|&entry| entry != 0) {
                    Some(entry) => self.choices[usize::from(entry) - 1].forms.extend_from_slice(forms),
                    None => {
                        let imm = imm.parse().expect("an immediate is a number");
                        self.choices.push(Choice { forms: forms.into(), imm, tests, commutes });
                        keys.for_each(|key| self.index[key] = self.choices.len() as u16);
                    }
                }
            }
        }
        if is_available {
            self.rows.push(row);
        }
    }

    fn key(op: OpId, input: Kind, result: Kind, takes_immediate: bool) -> usize {
        ((usize::from(op.0) * KINDS + input as usize) * KINDS + result as usize) * 2
            + usize::from(takes_immediate)
    }

    pub fn op(&self, name: &str) -> Option<OpId> {
        self.ops.get(name).copied()
    }

    pub fn ops(&self) -> impl Iterator<Item = (&'static str, OpId)> {
        self.ops.iter().map(|(&name, &op)| (name, op))
    }

    pub fn find(&self, op: OpId, input: Kind, result: Kind, takes_immediate: bool) -> Option<ChoiceId> {
        self.index[Self::key(op, input, result, takes_immediate)].checked_sub(1).map(ChoiceId)
    }

    /// An op that the caller knows this CPU to have.
    pub fn get(&self, op: OpId, kind: Kind) -> ChoiceId {
        self.find(op, kind, kind, false).unwrap_or_else(|| panic!("no row implements {op:?} on {kind:?}"))
    }

    pub fn named(&self, name: &str, kind: Kind) -> ChoiceId {
        self.get(self.ops[name], kind)
    }
}

impl std::ops::Index<ChoiceId> for Table {
    type Output = Choice;

    fn index(&self, id: ChoiceId) -> &Choice {
        &self.choices[usize::from(id.0)]
    }
}
