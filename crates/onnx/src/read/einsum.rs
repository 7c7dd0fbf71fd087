//! An equation of any number of operands, as equations of one or two.

use cwise_ir::{Result, ensure};
use std::collections::BTreeSet;

/// The first takes the first two operands, or the only one. Each other takes the result so far and the next operand.
pub fn in_pairs(equation: &str, operand_count: usize) -> Result<Vec<String>> {
    // One character stands for the ellipsis, and sorts before all letters.
    let equation = equation.replace(char::is_whitespace, "").replace("...", ".");
    let (left, stated) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let inputs = Vec::from_iter(left.split(','));
    ensure!(
        inputs.len() == operand_count,
        "the equation has {} operands, and the node {operand_count}",
        inputs.len()
    );
    ensure!(left.len() <= 4096, "the equation is too long");
    let is_kept = |&label: &char| label == '.' || label != ',' && left.matches(label).count() == 1;
    let output = stated.map_or_else(
        || BTreeSet::from_iter(left.chars().filter(is_kept)).into_iter().collect(),
        String::from,
    );
    let (mut steps, mut so_far) = (vec![], inputs[0].to_string());
    for (place, next) in inputs.iter().enumerate().skip(1) {
        let later = inputs[place + 1..].concat() + &output;
        let kept =
            BTreeSet::from_iter(so_far.chars().chain(next.chars()).filter(|&label| later.contains(label)));
        let result = if place + 1 == inputs.len() { output.clone() } else { kept.into_iter().collect() };
        steps.push(format!("{so_far},{next}->{result}"));
        so_far = result;
    }
    if steps.is_empty() {
        steps.push(format!("{so_far}->{output}"));
    }
    Ok(steps.iter().map(|step| step.replace('.', "...")).collect())
}

#[test]
fn equations_become_explicit_pairs() {
    assert_eq!(in_pairs("b a", 1).unwrap(), ["ba->ab"]);
    assert_eq!(in_pairs("i...j,jk", 2).unwrap(), ["i...j,jk->...ik"]);
    assert_eq!(in_pairs("ij,jk,kl->li", 3).unwrap(), ["ij,jk->ik", "ik,kl->li"]);
    assert!(in_pairs("ij,jk", 1).is_err());
}
