// WGSL lets a compiler reorder float arithmetic, assume that no NaN or infinity occurs, round an `fma` twice and divide
// roughly. The math library would be far off with any of that, so its ops go through these functions.

@group(0) @binding(0) var<uniform> zero: u32;

// The compiler cannot know that `zero` is 0, so no rule of algebra reaches through this.
fn hidden(bits: u32) -> f32 { return bitcast<f32>(bits ^ zero); }
fn kept(x: f32) -> f32 { return hidden(bitcast<u32>(x)); }

fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn are_numbers(a: f32, b: f32) -> bool { return max(magnitude(a), magnitude(b)) <= 0x7f800000u; }
fn is_less(a: f32, b: f32) -> bool { return are_numbers(a, b) & (a < b); }

// Finite, and so far from 0 that the error of rounding it is no subnormal, which a GPU may flush.
fn is_moderate(x: f32) -> bool { return magnitude(x) - 0x18000000u < 0x7f800000u - 0x18000000u; }

// Dekker's product of halves and Knuth's sum give what each of the two roundings loses.
fn fused(a: f32, b: f32, c: f32) -> f32 {
    let product = kept(a * b);
    let sum = kept(product + c);
    let a_high = hidden(bitcast<u32>(a) & 0xfffff000u);
    let b_high = hidden(bitcast<u32>(b) & 0xfffff000u);
    let a_low = kept(a - a_high);
    let b_low = kept(b - b_high);
    let lost = kept(kept(kept(kept(a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low);
    let added = kept(sum - product);
    let dropped = kept(kept(product - kept(sum - added)) + kept(c - added));
    let exact = kept(sum + kept(lost + dropped));
    return select(sum, exact, is_moderate(product) & (magnitude(exact) < 0x7f800000u));
}

// One step of Newton's method, after which a result that a float can hold is exact.
fn refined(rough: f32, factor: f32, wanted: f32, slope: f32) -> f32 {
    let better = kept(rough + kept(fused(-rough, factor, wanted) / slope));
    return select(rough, better, is_moderate(wanted) & is_moderate(rough) & is_moderate(better));
}

fn quotient(a: f32, b: f32) -> f32 { return refined(kept(a / b), b, a, b); }

fn root(x: f32) -> f32 {
    let rough = kept(sqrt(x));
    return refined(rough, rough, x, rough + rough);
}

fn scaled(x: f32, power: f32) -> f32 {
    let half = i32(power) >> 1u;
    return kept(kept(x * hidden(u32(half + 127) << 23u)) * hidden(u32(i32(power) - half + 127) << 23u));
}

fn multiply_high(a: u32, b: u32) -> u32 {
    let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (((a & 0xffffu) * (b >> 16u) + (middle & 0xffffu)) >> 16u);
}
