fn main() -> Result<(), cwise::Error> {
    cwise::build::link("../digits.tflite", "digits", &cwise::Options::default())
}
