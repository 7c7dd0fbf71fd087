fn main() {
    cwise_rules::check_folders(&["../stablehlo/src", "src/ops"]);
}
