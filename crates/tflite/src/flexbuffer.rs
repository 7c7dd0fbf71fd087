//! The numbers in a FlexBuffer map, which is how custom operators store their options.

/// The little-endian number of `width` bytes at `at`.
fn unsigned(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let digits = bytes.get(at..at.checked_add(width)?).filter(|_| (1..=8).contains(&width))?;
    Some(digits.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// Where the offset at `at` leads. Offsets count backward.
fn follow(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    at.checked_sub(unsigned(bytes, at, width)? as usize)
}

/// The number or boolean under `key`, if the bytes are a map that has one.
pub fn number(bytes: &[u8], key: &str) -> Option<f64> {
    const MAP: u8 = 9;
    let &[.., packed_type, root_width] = bytes else { return None };
    let (width, root_width) = (1 << (packed_type & 3), usize::from(root_width));
    let values = follow(bytes, bytes.len().checked_sub(2 + root_width)?, root_width)
        .filter(|_| packed_type >> 2 == MAP)?;
    // Before the values stand the offset of the keys, the keys' width, and the count.
    let header = values.checked_sub(3 * width)?;
    let (keys, key_width) =
        (follow(bytes, header, width)?, unsigned(bytes, header + width, width)?.min(9) as usize);
    let count =
        unsigned(bytes, header + 2 * width, width).filter(|&count| count <= bytes.len() as u64)? as usize;
    let is_wanted = |&i: &usize| {
        let rest = follow(bytes, keys + i * key_width, key_width)
            .and_then(|at| bytes[at..].strip_prefix(key.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    };
    let at = (0..count).find(is_wanted)?;
    let (bits, unused) = (unsigned(bytes, values + at * width, width)?, 64 - 8 * width);
    match (bytes.get(values + count * width + at)? >> 2, width) {
        (1, _) => Some(((bits << unused) as i64 >> unused) as f64),
        (2 | 26, _) => Some(bits as f64),
        (3, 4) => Some(f32::from_bits(bits as u32).into()),
        (3, 8) => Some(f64::from_bits(bits)),
        _ => None,
    }
}
