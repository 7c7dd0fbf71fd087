fn main() {
    // The rules' `tf` forms are checked by a test, so that a change of a `tf` row does not rebuild this crate.
    cwise_rules::check_folders(&["../stablehlo/src", "../tflite/src/ops", "src/rules"]);
}
