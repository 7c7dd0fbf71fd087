//! Places instructions, and gives each reference to a label the shortest form that reaches it.
//!
//! References start with no room. Each round gives more to those that need it, until a round changes nothing.

use rustc_hash::FxHashMap;

use super::Fixed;
use super::encode::{Operands, Word, Words, at};
use crate::Code;
use crate::steps::{Condition, Reg, opposite};
use crate::table::Kind;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Label {
    Function(u32),
    End(u32),
    Local(u32),
    Constant(u32),
}

impl Label {
    fn name(self) -> String {
        match self {
            Label::Function(number) => format!("function_{number}"),
            Label::End(number) => format!(".Lend{number}"),
            Label::Local(number) => format!(".L{number}"),
            Label::Constant(number) => format!(".Lconstant{number}"),
        }
    }
}

/// What is done with a label.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    Jump(Option<Condition>),
    Call,
    Address(Reg),
    Load(Reg, Kind),
}

#[derive(Clone, Copy)]
enum Mark {
    Place(Label),
    Align(u32),
    Reach(Reach, Label),
}

/// What stands before one of the settled words.
struct Gap {
    before: usize,
    mark: Mark,
    /// In words.
    start: usize,
    length: usize,
}

pub struct Layout<'a> {
    isa: &'a Fixed,
    words: Vec<u32>,
    /// For a listing, the text of each word.
    lines: Option<Vec<String>>,
    gaps: Vec<Gap>,
}

impl Fixed {
    /// The instructions for a label that is `distance` bytes from the first of them.
    pub(super) fn reaching(&self, reach: Reach, distance: i32) -> Words {
        let scratch = self.description.scratch;
        let relative = |row: u16, reg: Reg, imm: Condition, distance: i32| {
            self.encode(
                row,
                Operands {
                    regs: [reg; 4],
                    address: at(scratch, distance),
                    imm: imm.into(),
                    ..Operands::NONE
                },
            )
        };
        let near = match reach {
            Reach::Jump(None) => relative(self.row("jump"), 0, 0, distance),
            Reach::Jump(Some(condition)) => relative(self.row("jump-if"), 0, condition, distance),
            Reach::Call => relative(self.row("call"), 0, 0, distance),
            Reach::Address(reg) => relative(self.row("address"), reg, 0, distance),
            Reach::Load(reg, kind) => self
                .optional("load-near", kind)
                .and_then(|load| relative(self.first_row(load), reg, 0, distance)),
        };
        near.unwrap_or_else(|| {
            let (row, reg) = match reach {
                Reach::Jump(Some(condition)) => {
                    let jump = self.reaching(Reach::Jump(None), distance - 4);
                    let skip =
                        self.reaching(Reach::Jump(Some(opposite(condition))), 4 + 4 * jump.len() as i32);
                    return skip.into_iter().chain(jump).collect();
                }
                Reach::Jump(None) => (self.row("jump-register"), scratch),
                Reach::Call => (self.row("call-register"), scratch),
                Reach::Load(reg, kind) => (self.first_row(self.table.named("load", kind)), reg),
                Reach::Address(_) => unreachable!("an address may be at any distance"),
            };
            let last = relative(row, reg, 0, 0).expect("any row takes a plain register");
            self.reaching(Reach::Address(scratch), distance).into_iter().chain(last).collect()
        })
    }
}

impl<'a> Layout<'a> {
    pub fn new(isa: &'a Fixed, lists: bool) -> Self {
        Layout { isa, words: Vec::new(), lines: lists.then(Vec::new), gaps: Vec::new() }
    }

    /// The number of settled words.
    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn push(&mut self, word: &Word) {
        self.words.push(word.bits);
        self.lines.iter_mut().for_each(|lines| lines.push(self.isa.text(word, None)));
    }

    pub fn pop(&mut self) {
        self.words.pop();
        self.lines.as_mut().map(Vec::pop);
    }

    pub fn data(&mut self, word: u32) {
        self.words.push(word);
        self.lines.iter_mut().for_each(|lines| lines.push(format!("    .long {word:#010x}")));
    }

    fn gap(&mut self, mark: Mark) {
        self.gaps.push(Gap { before: self.words.len(), mark, start: 0, length: 0 });
    }

    pub fn place(&mut self, label: Label) {
        self.gap(Mark::Place(label));
    }

    pub fn align(&mut self, bytes: u32) {
        self.gap(Mark::Align(bytes));
    }

    pub fn reach(&mut self, reach: Reach, label: Label) {
        self.gap(Mark::Reach(reach, label));
    }

    /// Gives each gap its start, and each label its place in bytes.
    fn measure(&mut self) -> FxHashMap<Label, usize> {
        let (mut labels, mut added) = (FxHashMap::default(), 0);
        for gap in &mut self.gaps {
            gap.start = gap.before + added;
            match gap.mark {
                Mark::Place(label) => _ = labels.insert(label, 4 * gap.start),
                Mark::Align(bytes) => gap.length = gap.start.next_multiple_of(bytes as usize / 4) - gap.start,
                Mark::Reach(..) => {}
            }
            added += gap.length;
        }
        labels
    }

    pub fn finish(mut self, frames: Vec<usize>) -> (Code, Vec<String>) {
        let functions = frames.len() as u32;
        let isa = self.isa;
        let fill = |gap: &Gap, labels: &FxHashMap<Label, usize>| match gap.mark {
            Mark::Reach(reach, label) => {
                isa.reaching(reach, labels[&label].wrapping_sub(4 * gap.start) as i32)
            }
            _ => Words::new(),
        };
        let labels = loop {
            let (labels, mut has_grown) = (self.measure(), false);
            for gap in &mut self.gaps {
                let length = fill(gap, &labels).len();
                has_grown |= length > gap.length;
                gap.length = gap.length.max(length);
            }
            if !has_grown {
                break labels;
            }
        };
        let nothing = isa.encode(isa.row("nothing"), Operands::NONE).expect("it has no operands")[0];
        let (mut bytes, mut texts, mut done) =
            (Vec::with_capacity(5 * self.words.len()), Vec::<String>::new(), 0);
        self.align(4);
        for gap in &self.gaps {
            let filling = fill(gap, &labels);
            let filled = filling.iter().chain(std::iter::repeat(&nothing)).take(gap.length);
            let words = self.words[done..gap.before].iter().chain(filled.clone().map(|word| &word.bits));
            bytes.extend(words.flat_map(|word| word.to_le_bytes()));
            if let Some(lines) = &self.lines {
                let (name, heading) = match gap.mark {
                    Mark::Reach(_, label) if filling.len() == 1 => (Some(label.name()), None),
                    Mark::Place(label @ (Label::Local(_) | Label::Constant(_))) => {
                        (None, Some(label.name() + ":"))
                    }
                    _ => (None, None),
                };
                let added = filled.map(|word| isa.text(word, name.as_deref())).chain(heading);
                if let Some(text) = texts.last_mut() {
                    text.extend(lines[done..gap.before].iter().cloned().chain(added).map(|line| line + "\n"));
                }
                texts.extend(matches!(gap.mark, Mark::Place(Label::Function(_))).then(String::new));
            }
            done = gap.before;
        }
        let range = |number| labels[&Label::Function(number)]..labels[&Label::End(number)];
        (Code { bytes, functions: (0..functions).map(range).collect(), frames }, texts)
    }
}
