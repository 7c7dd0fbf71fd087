//! The rule language, on a made-up dialect.

use cwise_ir::table::{Table, TypeRule};
use cwise_ir::{Attr, Attrs, Elem, Graph, Location, NewOp, Place, Result, Type, Value, form};
use cwise_rules::{Datum, Rules, rewrite_graph};

const OPS: &str = r#"
(op t.return (xs*) -> none)
(op t.const () [value:any] -> same :traits (pure))
(op t.neg (x) -> same :traits (pure unary))
(op t.scale (x) [by:int] -> same :traits (pure unary))
(op t.add (a b) -> same :traits (pure commutative))
(op t.sub (a b) -> same :traits (pure) :means (t.add a (t.neg b)))
(op t.join (xs*) [axis:int] -> same :traits (pure))
(op u.join (xs*) [(fused:bool false) dim:int] -> same :traits (pure))
(op t.pair (x) -> pair :traits (pure))
(op t.reduce (x) -> same :traits (pure))
(op t.print (x) -> same)
(op and (a b) -> same :traits (pure))
"#;

fn ty() -> Type {
    Type::tensor([2, 3], Elem::I32)
}

fn table() -> Table {
    let rule = |name: &str| -> Option<TypeRule> {
        Some(if name == "pair" { |_| Ok(vec![ty(), ty()]) } else { |_| Ok(vec![ty()]) })
    };
    Table::load(OPS, rule).unwrap()
}

fn run(graph: &mut Graph, rules: &str) -> Result<()> {
    let (table, forms) = (table(), form::parse(rules)?);
    let rules = Rules::new(&table, &forms)?;
    rules.check()?;
    rewrite_graph(&rules, graph, &|_, _| None)
}

/// A graph that returns an expression of `a`, `b` and `c`. It is built by a rule, from a stand-in op.
fn program(expression: &str) -> Result<Graph> {
    let mut graph = Graph::default();
    let block = graph.add_block([ty(), ty(), ty()]);
    let location = Location { layer: Some("layer".into()), ..Location::default() };
    let (operands, attrs) = (graph.arguments(block).to_vec(), Attrs::default().with("axis", Attr::int(99)));
    let seed =
        NewOp { name: "t.join".into(), operands, attrs, results: vec![ty()], regions: vec![], location };
    let seed = graph.insert(Place::End(block), seed);
    let operands = graph.results(seed).to_vec();
    graph.insert(Place::End(block), NewOp { name: "t.return".into(), operands, ..NewOp::default() });
    let function = NewOp { name: "t.func".into(), regions: vec![vec![block]], ..NewOp::default() };
    graph.insert(Place::End(graph.top()), function);
    run(&mut graph, &format!("(rule seed (t.join [99] a b c) => {expression})"))?;
    Ok(graph)
}

fn show(graph: &Graph, value: Value) -> String {
    let op = match graph.def(value) {
        cwise_ir::Def::Argument(_, number) => return ["a", "b", "c"][number as usize].into(),
        cwise_ir::Def::Result(op, _) => op,
    };
    let attrs = graph.attrs(op).iter().map(|(_, attr)| format!(" [{}]", Datum::from(attr)));
    let operands = graph.operands(op).iter().map(|&operand| format!(" {}", show(graph, operand)));
    let regions = graph.regions(op).iter().map(|region| format!(" {{{}}}", returned(graph, region[0])));
    format!("({}{})", graph.name(op), attrs.chain(operands).chain(regions).collect::<String>())
}

fn returned(graph: &Graph, block: cwise_ir::Block) -> String {
    show(graph, graph.operands(graph.terminator(block).unwrap())[0])
}

fn result(graph: &Graph) -> String {
    returned(graph, graph.regions(graph.ops(graph.top()).next().unwrap())[0][0])
}

fn rewritten(rules: &str, expression: &str) -> String {
    let mut graph = program(expression).unwrap();
    run(&mut graph, rules).unwrap();
    result(&graph)
}

#[track_caller]
fn declines(rules: &str, expression: &str) {
    assert_eq!(rewritten(rules, expression), result(&program(expression).unwrap()));
}

#[test]
fn a_repeated_name_matches_the_same_value() {
    let rule = "(rule r (t.sub x x) => (t.const [0]))";
    assert_eq!(rewritten(rule, "(t.sub a a)"), "(t.const [0])");
    declines(rule, "(t.sub a b)");
}

#[test]
fn commutative_ops_are_retried_until_the_conditions_hold() {
    let rule = "(rule r (t.add (t.add x (t.const [m])) (t.const [n])) :if (> m 0) => (t.scale [(* m n)] x))";
    let found = rewritten(rule, "(t.add (t.const [5]) (t.add (t.const [2]) (t.const [-1])))");
    assert_eq!(found, "(t.scale [10] (t.const [-1]))");
    declines("(rule r (t.sub x (t.neg y)) => (t.add x y))", "(t.sub (t.neg a) b)");
}

const HOIST: &str = "(dialects t u) (view (concat [d] xs*) (t.join [d] xs*) (u.join [false d] xs*))
                     (rule r (concat [d] y*:(f:unary [attrs] x*) ...) :if (all single-use y*)
                       => (f [attrs] (concat [d] x* ...)))";

#[test]
fn a_view_is_rebuilt_in_the_matched_dialect() {
    assert_eq!(rewritten(HOIST, "(t.join [1] (t.neg a) (t.neg b))"), "(t.neg (t.join [1] a b))");
    let found = rewritten(HOIST, "(u.join [dim: 1] (t.scale [2] a) (t.scale [2] b))");
    assert_eq!(found, "(t.scale [2] (u.join [1] [false] a b))");
    declines(HOIST, "(u.join [true 1] (t.neg a) (t.neg b))");
}

#[test]
fn plain_names_under_dots_must_agree() {
    declines(HOIST, "(t.join [1] (t.scale [2] a) (t.scale [3] b))");
    declines(HOIST, "(t.join [1] (t.scale [2] a) (t.neg b))");
    declines(HOIST, "(t.join [1])");
}

#[test]
fn dead_ops_do_not_count_as_uses() {
    let shared = "(let (y (t.neg a)) (t.add (t.join [0] y) (t.scale [0] y)))";
    declines(HOIST, shared);
    let rules = format!("{HOIST} (rule zero (t.scale [0] _) => (t.const [0]))");
    assert_eq!(rewritten(&rules, shared), "(t.add (t.neg (t.join [0] a)) (t.const [0]))");
}

#[test]
fn only_pure_ops_are_erased_and_new_ones_keep_the_location() {
    let graph = program("(let (_ (t.print (t.neg a))) (_ (t.scale [1] b)) c)").unwrap();
    let ops = graph.walk(graph.top());
    let names: Vec<&str> = ops.iter().map(|&op| &**graph.name(op)).collect();
    assert_eq!(names, ["t.func", "t.neg", "t.print", "t.return"]);
    assert_eq!(graph.location(ops[1]).layer.as_deref(), Some("layer"));
}

#[test]
fn regions_are_built_and_matched() {
    let rule = "(rule r (t.reduce x {(p q) (t.add p q)}) => (t.neg x))";
    assert_eq!(rewritten(rule, "(t.reduce c {(p q) <(type a)> (t.add q p)})"), "(t.neg c)");
    assert_eq!(rewritten(rule, "(t.reduce c {(p q) <(type a)> (t.add p p)})"), "(t.reduce c {(t.add a a)})");
}

#[test]
fn ops_may_have_several_results() {
    let both = "(let ([p q] (t.pair a)) (t.sub p q))";
    assert_eq!(rewritten("(rule r (t.pair x) => [x (t.neg x)])", both), "(t.sub a (t.neg a))");
    assert_eq!(rewritten("(rule r (t.sub _ (result 1 (t.pair x))) => x)", both), "a");
    declines("(rule r (t.sub (result 1 (t.pair x)) _) => x)", both);
}

#[test]
fn patterns_have_names_and_alternatives() {
    let rules = "(pattern (minus y) (either (t.neg y) (t.scale [-1] y))) (rule r (minus (minus x)) => x)";
    assert_eq!(rewritten(rules, "(t.add (t.neg (t.scale [-1] a)) (t.scale [-1] (t.neg b)))"), "(t.add a b)");
    declines(rules, "(t.neg (t.scale [1] a))");
}

#[test]
fn a_meaning_lowers_its_op() {
    let (mut graph, table) = (program("(t.sub (t.sub a b) c)").unwrap(), table());
    rewrite_graph(&Rules::lowering(&table, |_| true).unwrap(), &mut graph, &|_, _| None).unwrap();
    assert_eq!(result(&graph), "(t.add (t.add a (t.neg b)) (t.neg c))");
}

#[test]
fn an_op_may_share_its_name_with_a_function() {
    let rule = "(rule r (t.neg x) :if (and true true) :let (y (and x x)) => (and y x))";
    assert_eq!(rewritten(rule, "(t.neg a)"), "(and (and a a) a)");
}

#[test]
fn a_condition_without_an_answer_does_not_hold() {
    declines("(rule r (t.scale [n] x) :if (= (/ 1 n) 0) => x)", "(t.scale [0] a)");
}

#[test]
fn expressions_compute() {
    for (expression, value) in [
        ("[(/ -7 2) (mod -7 2) (/ 7.0 2) (- 0.0) (ceil-div 7 2)]", "[-4 1 3.5 -0.0 4]"),
        ("[(wrap i8 200) (wrap ui8 -1) (least i4) (greatest ui16) (log2 9)]", "[-56 255 -8 65535 3]"),
        ("[(round-to f16 2049) (round -2.5) (frexp 12)]", "[2048.0 -3 [0.75 4]]"),
        ("[(= 0 -0.0) (identical 0.0 -0.0) (= nan nan) (< 1 2 2)]", "[true false false false]"),
        ("(for (x [1 2]) ([y z] (zip [3 4] [5 6])) (+ x y z))", "[9 12]"),
        ("(let (n 10) (map (fn (x) (+ x n)) (filter power-of-two (range 0 5))))", "[11 12 14]"),
        ("(let (x* [1 2]) [0 (* x* 2) ... (drop [7 8 9] -1) ...])", "[0 2 4 9]"),
        ("[(shape a) (rank a) (bits a) (if false 1 true 2 3)]", "[[2 3] 2 32 2]"),
        ("(elements (dense (tensor [2] i8) [-1 130]))", "[-1 -126]"),
    ] {
        let graph = program(&format!("(t.const [{expression}])")).unwrap();
        assert_eq!(result(&graph), format!("(t.const [{value}])"), "{expression}");
    }
}

#[test]
fn faults_are_reported_at_their_place() {
    for (rules, message) in [
        ("(rule r (t.nag x) => x)", "1:9: in `r`: there is no op or view `t.nag`"),
        ("(rule r (t.neg x) => y)", "1:22: in `r`: `y` is not bound"),
        ("(rule r (t.neg x y) => x)", "1:9: in `r`: `t.neg` takes 1 operands, not 2"),
        ("(rule r (t.neg x)\n  => (t.add x))", "2:6: in `r`: `t.add` takes 2 operands, not 1"),
        ("(rule r (t.neg x) => (twice x))", "1:22: in `r`: there is no op or function `twice`"),
        ("(rule r (t.neg x) :if (> x 1) => x)", "1:26: in `r`: expected a number, found a value"),
        ("(rule r (t.scale [n] x) => n)", "1:28: in `r`: expected a value, found an integer"),
        ("(rule r (t.scale [x] x) => x)", "1:22: in `r`: expected a value, found an integer"),
        ("(rule r (t.scale [to: n] x) => x)", "1:19: in `r`: `t.scale` has no attribute `to`"),
        ("(rule r (f:binary x) => x)", "1:9: in `r`: no op has the trait `binary`"),
        ("(rule r (t.neg x))", "1:1: in `r`: a rule ends with `=>` and one replacement"),
        ("(def (f x) (sum x x))", "1:12: in `f`: `sum` takes 1 arguments, not 2"),
        ("(pattern (p x) (p x)) (rule r (p x) => x)", "1:16: in `r`: `p` expands without end"),
        (
            "(def (f x) (f x)) (rule r (t.neg x) => (f x))",
            "in \"layer\": rule r: functions call each other too deeply",
        ),
        ("(rule r (t.neg x) => (t.neg x))", "in \"layer\": the rules never settle: `r` keeps firing"),
        (
            "(rule r y:(t.neg x) => (t.add y x))",
            "in \"layer\": rule r: the replacement uses what it replaces",
        ),
        ("(rule r (t.neg x) => [x x])", "in \"layer\": rule r: the op has 1 results, but is given 2"),
    ] {
        assert_eq!(run(&mut program("(t.neg a)").unwrap(), rules).unwrap_err().to_string(), message);
    }
}

#[test]
fn no_damaged_rule_panics() {
    let text =
        format!("{HOIST} (rule s (t.reduce <t> x {{(p q) p}}) :let ([m n] (shape t)) => (t.scale [m] x))");
    let expression = "(t.reduce (t.join [0] (t.neg a)) {(p q) <(type a)> p})";
    assert_eq!(rewritten(&text, expression), "(t.scale [2] (t.neg (t.join [0] a)))");
    for at in 0..text.len() {
        for insert in ["", " ", "*", ":", "<", " ... ", " () ", " [] ", " {} ", " 1 "] {
            let _ = run(
                &mut program(expression).unwrap(),
                &format!("{}{insert}{}", &text[..at], &text[at + 1..]),
            );
        }
    }
}
