//! Classifies a drawn digit with a model that `build.rs` has compiled into the program.

mod digits {
    include!(concat!(env!("OUT_DIR"), "/digits.rs"));
}

const DRAWING: &[u8; 64] = b"\
    ..#####.\
    .....##.\
    .....#..\
    ..#####.\
    ....#...\
    ...##...\
    ...#....\
    ..##....";

fn main() {
    let (image, mut scores) = (DRAWING.map(|dot| f32::from(dot == b'#')), [0.0; 10]);
    digits::Model::new().run(&image, &mut scores);
    let best = (0..10).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    println!("it is a {}", best.unwrap());
}
