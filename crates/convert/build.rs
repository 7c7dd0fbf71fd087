fn main() {
    cwise_rules::check_folders(&["../stablehlo/src", "../tflite/src/ops", "src/rules"]);
}
