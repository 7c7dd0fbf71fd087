//! The functions that printed code calls for what C has no operator.
//!
//! In the files of `helpers`, an empty line ends a paragraph. Each defines one function or macro, and follows those that it calls.

use rustc_hash::FxHashSet;

const FILES: [&str; 4] = [
    include_str!("helpers/integers.h"),
    include_str!("helpers/floats.h"),
    include_str!("helpers/dsp.h"),
    include_str!("helpers/neon_lanes.h"),
];

/// The names of the helpers that a text calls or defines, in order.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("cwise_").filter_map(|(start, _)| {
        let length = text[start..].find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
        text[start + length..].starts_with('(').then(|| &text[start..start + length])
    })
}

/// The definitions of all that some code needs.
pub fn called_by(code: &str) -> String {
    let mut needed = FxHashSet::from_iter(names(code));
    let mut chosen = vec![];
    for paragraph in FILES.iter().rev().flat_map(|file| file.trim_end().rsplit("\n\n")) {
        if names(paragraph).next().is_some_and(|own| needed.contains(own)) {
            needed.extend(names(paragraph));
            chosen.push(format!("\n{paragraph}\n"));
        }
    }
    chosen.into_iter().rev().collect()
}
