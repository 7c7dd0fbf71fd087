fn main() {
    // Some rules ask for views and traits that only the `tfl` ops have so far.
    cwise_rules::check_folders(&["../stablehlo/src", "../tflite/src/ops", "src/rules"]);
}
