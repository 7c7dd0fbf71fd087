//! Einstein's notation, such as `ab,bc->ac`.

use cwise_ir::{Result, ensure};

/// A label for each dimension.
pub struct Einsum {
    pub inputs: Vec<Vec<char>>,
    pub output: Vec<char>,
}

/// The dimensions that `...` stands for get labels from here on, counted from the last.
const ELLIPSIS: u8 = 128;

impl Einsum {
    pub fn parse(text: &str, ranks: &[usize]) -> Result<Einsum> {
        let compact = text.replace("...", ".").replace(' ', "");
        let (inputs, output) = compact.split_once("->").map_or((&*compact, None), |(a, b)| (a, Some(b)));
        let inputs: Vec<&str> = inputs.split(',').collect();
        let is_term = |term: &&str| term.replacen('.', "", 1).chars().all(|c| c.is_ascii_alphabetic());
        let fits = |(term, &rank): (&&str, &usize)| {
            if term.contains('.') { term.len() <= rank + 1 } else { term.len() == rank }
        };
        ensure!(
            inputs.len() == ranks.len()
                && inputs.iter().chain(&output).all(is_term)
                && inputs.iter().zip(ranks).all(fits),
            "{text:?} does not label the dimensions of its operands"
        );
        let labels = |term: &str, hidden: usize| -> Vec<char> {
            let hidden: String = (0..hidden as u8).rev().map(|i| char::from(ELLIPSIS + i)).collect();
            term.replace('.', &hidden).chars().collect()
        };
        let hidden = inputs.iter().zip(ranks).map(|(term, rank)| rank - term.replace('.', "").len());
        let most = hidden.clone().max().unwrap_or(0);
        let inputs: Vec<Vec<char>> =
            inputs.iter().zip(hidden).map(|(term, hidden)| labels(term, hidden)).collect();
        let (all, count) = (inputs.concat(), |list: &[char], label: &char| {
            list.iter().filter(|&other| other == label).count()
        });
        let implied: String = ('A'..='z').filter(|label| count(&all, label) == 1).collect();
        let output = labels(output.unwrap_or(&format!(".{implied}")), most);
        let is_sound = output.iter().all(|label| all.contains(label) && count(&output, label) == 1);
        ensure!(is_sound, "each label of the result in {text:?} must stand there once, and in an operand");
        Ok(Einsum { inputs, output })
    }
}
