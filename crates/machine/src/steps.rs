//! A function between selection and allocation: a list of steps over virtual registers.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::table::{ChoiceId, Class};

/// A physical register. Those of all classes share the numbers below 64, so a set of them is a `u64`.
pub type Reg = u8;

/// A target's condition code.
pub type Condition = u8;

/// Every target numbers its conditions in such pairs.
pub fn opposite(condition: Condition) -> Condition {
    condition ^ 1
}

/// An index into [`Steps::steps`], plus one: parameters are defined at 0.
pub type Position = u32;

pub const NEVER: Position = Position::MAX;

/// A virtual register: an index into [`Steps::virtuals`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Virtual(pub u32);

impl Virtual {
    pub const NONE: Virtual = Virtual(u32::MAX);
    /// Stands for the input that the instruction reads from its address.
    pub const MEMORY: Virtual = Virtual(u32::MAX - 1);

    pub fn exists(self) -> bool {
        self.0 < Virtual::MEMORY.0
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub class: Class,
    pub bytes: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct VirtualInfo {
    pub shape: Shape,
    /// A constant has no definition and is never spilled: it is made again wherever it is wanted.
    pub constant: Option<ConstantId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub value: Virtual,
    /// Where the value is next used after this step.
    pub next: Position,
}

impl From<Virtual> for Use {
    fn from(value: Virtual) -> Use {
        Use { value, next: NEVER }
    }
}

/// `base + (index << shift) + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<R> {
    pub base: R,
    pub index: Option<R>,
    pub shift: u8,
    pub offset: i32,
    /// One lane is read, for all.
    pub broadcasts: bool,
}

pub const BASE: usize = 3;
pub const INDEX: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub choice: ChoiceId,
    /// In bytes.
    pub width: u8,
    pub result: Virtual,
    /// The inputs, then [`BASE`] and [`INDEX`].
    pub uses: [Use; 5],
    pub shift: u8,
    pub offset: i32,
    pub broadcasts: bool,
    pub imm: i64,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// An instruction whose only named operand is the first input.
    Run(ChoiceId, u8),
    Call(u32),
    /// Calls the address in the first input.
    CallPointer,
    Return,
}

/// Something that wants its inputs and results in certain registers.
#[derive(Clone, Debug)]
pub struct Fixed {
    pub action: Action,
    pub inputs: Vec<(Use, Reg)>,
    pub results: Vec<(Virtual, Reg)>,
    pub clobbers: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Loop {
    pub params: Vec<Virtual>,
    pub inits: Vec<Use>,
    pub nexts: Vec<Use>,
    pub results: Vec<Virtual>,
    pub repeat: Condition,
    /// What the loop uses from outside, with the worth of keeping it in a register. Each counts as used at `end`.
    pub invariants: Vec<(Use, u64)>,
    pub end: Position,
    /// By class, the most values made in the loop that are live at once.
    pub pressure: [u32; 3],
    pub has_call: bool,
    pub has_loop: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Branch {
    /// When the second arm runs instead of the first.
    pub skip: Condition,
    pub yields: [Vec<Use>; 2],
    pub results: Vec<Virtual>,
    pub second_is_rare: bool,
    pub end: Position,
}

#[derive(Clone, Debug)]
pub enum Step {
    Run(Instruction),
    /// Puts the value in a register of its own, which the next instruction may destroy.
    Copy(Virtual, Use),
    FunctionAddress(Virtual, u32),
    Fixed(Box<Fixed>),
    Enter(usize),
    Repeat(usize),
    Fork(usize),
    Else(usize),
    Join(usize),
}

#[derive(Debug, Default)]
pub struct Steps {
    pub params: Vec<(Virtual, Reg)>,
    pub steps: Vec<Step>,
    pub virtuals: Vec<VirtualInfo>,
    pub loops: Vec<Loop>,
    pub branches: Vec<Branch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId(pub u32);

/// A register's content, as little-endian words.
pub type Words = SmallVec<[i32; 4]>;

/// The distinct constants of a function.
#[derive(Default)]
pub struct Constants {
    pub words: Vec<Words>,
    ids: FxHashMap<Words, ConstantId>,
}

impl Constants {
    pub fn intern(&mut self, words: &[i32]) -> ConstantId {
        if let Some(&id) = self.ids.get(words) {
            return id;
        }
        let id = ConstantId(self.words.len() as u32);
        self.words.push(Words::from_slice(words));
        self.ids.insert(Words::from_slice(words), id);
        id
    }
}
