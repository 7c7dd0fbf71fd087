//! Asks z3 whether two expressions of bit vectors can differ. A truth value is one bit.

use crate::Findings;
use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

/// Each op on the operands `A`, `B` and `C`. `W` is the width of the first, and `H` the top bit of twice that.
const OPS: &[(&str, &str)] = &[
    ("add", "(bvadd A B)"),
    ("sub", "(bvsub A B)"),
    ("mul", "(bvmul A B)"),
    ("neg", "(bvneg A)"),
    ("abs", "(ite (bvslt A (_ bv0 W)) (bvneg A) A)"),
    ("min", "(ite (bvslt A B) A B)"),
    ("max", "(ite (bvslt B A) A B)"),
    ("sdiv", "(bvsdiv A B)"),
    ("srem", "(bvsrem A B)"),
    ("udiv", "(bvudiv A B)"),
    ("urem", "(bvurem A B)"),
    ("smul-high", "((_ extract H W) (bvmul ((_ sign_extend W) A) ((_ sign_extend W) B)))"),
    ("umul-high", "((_ extract H W) (bvmul ((_ zero_extend W) A) ((_ zero_extend W) B)))"),
    ("and", "(bvand A B)"),
    ("or", "(bvor A B)"),
    ("xor", "(bvxor A B)"),
    ("not", "(bvnot A)"),
    ("shl", "(bvshl A B)"),
    ("sshr", "(bvashr A B)"),
    ("ushr", "(bvlshr A B)"),
    ("eq", "(bvcomp A B)"),
    ("ne", "(bvnot (bvcomp A B))"),
    ("lt", "(ite (bvslt A B) #b1 #b0)"),
    ("le", "(ite (bvsle A B) #b1 #b0)"),
    ("ult", "(ite (bvult A B) #b1 #b0)"),
    ("select", "(ite (= A #b1) B C)"),
];

#[derive(Clone, Copy)]
pub struct Term {
    number: usize,
    pub bits: u32,
}

#[derive(Default)]
pub struct Proof {
    text: String,
    terms: usize,
    unknowns: Vec<Term>,
}

impl std::fmt::Display for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "v{}", self.number)
    }
}

impl Proof {
    fn define(&mut self, bits: u32, body: Option<String>) -> Term {
        let term = Term { number: self.terms, bits };
        self.terms += 1;
        let keyword = if body.is_some() { "define" } else { "declare" };
        _ = writeln!(self.text, "({keyword}-fun {term} () (_ BitVec {bits}) {})", body.unwrap_or_default());
        term
    }

    pub fn unknown(&mut self, bits: u32) -> Term {
        let term = self.define(bits, None);
        self.unknowns.push(term);
        term
    }

    pub fn number(&mut self, bits: u32, value: u64) -> Term {
        self.define(bits, Some(format!("(_ bv{} {bits})", value & u64::MAX >> (64 - bits))))
    }

    pub fn apply(&mut self, op: &str, operands: &[Term]) -> Option<Term> {
        let (template, width) = (OPS.iter().find(|row| row.0 == op)?.1, operands.first()?.bits);
        let spell = |letter: char| match letter {
            'A'..='C' => operands.get(letter as usize - 'A' as usize).map(Term::to_string),
            'W' => Some(width.to_string()),
            'H' => Some((2 * width - 1).to_string()),
            _ => Some(letter.into()),
        };
        let bits = if matches!(op, "eq" | "ne" | "lt" | "le" | "ult") { 1 } else { operands.last()?.bits };
        let body = template.chars().map(spell).collect::<Option<String>>()?;
        Some(self.define(bits, Some(body)))
    }

    pub fn resize(&mut self, term: Term, bits: u32, is_signed: bool) -> Term {
        let extension = if is_signed { "sign_extend" } else { "zero_extend" };
        self.define(bits, Some(format!("((_ extract {} 0) ((_ {extension} {bits}) {term}))", bits - 1)))
    }

    pub fn assume(&mut self, truth: Term) {
        _ = writeln!(self.text, "(assert (= {truth} #b1))");
    }

    /// Notes the outcome at this width, and gives the unknowns' values if the two sides can differ.
    /// Without z3 it does neither.
    pub fn refute(self, [a, b]: [Term; 2], width: u32, findings: &mut Findings) -> Option<String> {
        let unknowns: String = self.unknowns.iter().map(|term| format!("(eval {term})")).collect();
        let script = format!("{}(assert (distinct {a} {b}))(check-sat){unknowns}", self.text);
        let mut z3 = Command::new("z3")
            .args(["-in", "-T:1"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .ok()?;
        _ = z3.stdin.take()?.write_all(script.as_bytes());
        let answer = String::from_utf8_lossy(&z3.wait_with_output().ok()?.stdout).into_owned();
        let mut lines = answer.lines();
        match lines.next() {
            Some("sat") => return Some(format!("z3 found the inputs {}", Vec::from_iter(lines).join(", "))),
            Some("unsat") => findings.proved.push(width),
            _ => findings.unfinished.push(width),
        }
        None
    }
}
