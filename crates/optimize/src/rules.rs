//! The passes that are rule files.

use crate::kept_rules::KeptRules;
use cwise_ir::form::{self, Form};
use cwise_ir::table::{OpDef, Table};
use cwise_ir::{Graph, Op, Result};
use cwise_rules::{Rules, rewrite_graph};
use std::sync::LazyLock;

pub use crate::evaluate::{known, numbers};
pub use crate::legalize::{Progress, legalize, legalize_given};

type Forms = LazyLock<Vec<Form>>;

macro_rules! forms {
    ($($topic:literal)*) => {
        LazyLock::new(|| {
            let texts = [$(include_str!(concat!("rules/", $topic, ".rules"))),*];
            texts.into_iter().flat_map(|text| form::split(text).expect("checked when built")).collect()
        })
    };
}

pub(crate) static VIEWS: Forms = forms!("views");
pub(crate) static CANONICAL: Forms = forms!("identities" "movement" "quantized" "softmax");
/// These join the canonical ones where a graph is to be printed.
pub(crate) static FURTHER: Forms = forms!("logic" "elementwise" "layers");
static BLOCKS: Forms = forms!("blocks");
static COMPLEX: Forms = forms!("complex");
static FOR_GPU: Forms = forms!("gpu");
static RELAXED: Forms = forms!("relaxed");
static FUSING: Forms = forms!("fusing");

/// The rewrites that change no value and make the scheduler's work better.
pub fn canonicalize(graph: &mut Graph, table: &Table) -> Result<()> {
    static RULES: KeptRules = KeptRules::new(|table| Rules::new(table, VIEWS.iter().chain(&*CANONICAL)));
    rewrite_graph(RULES.on(table)?, graph, &known)
}

/// Those, and the ones that only pay in a graph that is written out.
pub fn canonicalize_further(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::new(table, VIEWS.iter().chain(&*CANONICAL).chain(&*FURTHER))?, graph, &numbers)
}

/// Checks the rules that name views, in all the dialects of the table.
pub fn check_views(table: &Table) -> Result<()> {
    let views =
        VIEWS.iter().filter(|form| form.head()[0] == "view").map(Form::parsed).collect::<Result<Vec<_>>>()?;
    let mut ops = views
        .iter()
        .flat_map(|view| &view.items().unwrap_or_default()[2..])
        .filter_map(|op| op.items()?.first());
    match ops.find(|op| op.word().is_none_or(|name| table.number(name).is_none())) {
        Some(op) => Err(op.error("a view names an op that has no row")),
        None => Rules::new(table, VIEWS.iter().chain(&*CANONICAL).chain(&*FURTHER))?.check(),
    }
}

/// Rewrites that may change rounding. It must come before `expand`, and not run under `--strict`.
pub fn relax(graph: &mut Graph, table: &Table) -> Result<()> {
    static RULES: KeptRules = KeptRules::new(|table| Rules::new(table, RELAXED.iter().chain(&*FUSING)));
    rewrite_graph(RULES.on(table)?, graph, &known)
}

/// Likewise, but products stay apart from sums.
pub fn relax_unfused(graph: &mut Graph, table: &Table) -> Result<()> {
    static RULES: KeptRules = KeptRules::new(|table| Rules::new(table, &*RELAXED));
    rewrite_graph(RULES.on(table)?, graph, &known)
}

/// Hands products with weights in blocks to the CPU's own kernel, which may round their inputs if the model allows it.
pub fn keep_blocks(graph: &mut Graph, table: &Table) -> Result<()> {
    if !graph.walk(graph.top()).into_iter().any(|op| &**graph.name(op) == "cwise.block_product") {
        return Ok(());
    }
    static RULES: KeptRules = KeptRules::new(|table| Rules::new(table, &*BLOCKS));
    rewrite_graph(RULES.on(table)?, graph, &known)
}

/// Rewrites that let more of a lowered graph run on a GPU. Tells whether any applied.
pub fn suit_gpu(graph: &mut Graph, table: &Table) -> Result<bool> {
    crate::annotations::rewrite(&Rules::new(table, &*FOR_GPU)?, graph, table, &known)
}

/// Replaces each composite by its decomposition.
pub fn expand(graph: &mut Graph, table: &Table) -> Result<()> {
    crate::scan::expand_scans(graph, table)?;
    static RULES: KeptRules =
        KeptRules::new(|table| Rules::lowering(table, |row| row.has_trait("composite")));
    rewrite_graph(RULES.on(table)?, graph, &known)
}

/// Likewise, but for those that are padded as they are.
pub(crate) fn expand_for_padding(graph: &mut Graph, table: &Table) -> Result<()> {
    static RULES: KeptRules = KeptRules::new(|table| {
        Rules::lowering(table, |row| {
            row.has_trait("composite") && !crate::padding::KEPT_COMPOSITES.contains(&&*row.name)
        })
    });
    rewrite_graph(RULES.on(table)?, graph, &known)
}

/// Replaces the composites that only `convert` has a use for, and whose ops all later passes should see.
pub fn expand_early(graph: &mut Graph, table: &Table) -> Result<()> {
    let is_early = |row: &OpDef| row.has_trait("early");
    let has_own_name = |op: &Op| graph.name(*op).starts_with("cwise.");
    if !graph
        .walk(graph.top())
        .into_iter()
        .filter(has_own_name)
        .any(|op| table.get(graph.name(op)).is_some_and(is_early))
    {
        return Ok(());
    }
    rewrite_graph(&Rules::lowering(table, is_early)?, graph, &known)
}

/// Replaces arithmetic on complex numbers by arithmetic on their parts.
pub(crate) fn complex(graph: &mut Graph, table: &Table) -> Result<()> {
    static RULES: KeptRules = KeptRules::new(|table| Rules::new(table, &*COMPLEX));
    rewrite_graph(RULES.on(table)?, graph, &known)
}

/// The rules of one pass, and what they promise.
pub struct RuleSet<'a> {
    pub name: &'static str,
    pub rules: Rules<'a>,
    /// Whether no model can run without them.
    pub are_lowering: bool,
    /// The error that they may make, as a share of the largest result.
    pub tolerance: Option<f64>,
    /// Whether a replacement may fail, to refuse an op.
    pub may_refuse: bool,
}

impl<'a> RuleSet<'a> {
    pub fn exact(name: &'static str, rules: Rules<'a>) -> RuleSet<'a> {
        RuleSet { name, rules, are_lowering: false, tolerance: None, may_refuse: false }
    }
}

/// All the rules of this crate's passes and of the table.
pub fn sets(table: &Table) -> Result<Vec<RuleSet<'_>>> {
    let set = |name, forms: &[&'static Forms]| {
        let forms = VIEWS.iter().chain(forms.iter().flat_map(|forms| forms.iter()));
        Rules::new(table, forms).map(|rules| RuleSet::exact(name, rules))
    };
    Ok(vec![
        RuleSet { are_lowering: true, ..RuleSet::exact("legalize", Rules::lowering(table, |_| false)?) },
        set("canonicalize", &[&CANONICAL, &FURTHER])?,
        RuleSet { tolerance: Some(1e-5), ..set("relax", &[&RELAXED, &FUSING])? },
        set("gpu", &[&FOR_GPU])?,
        RuleSet { are_lowering: true, tolerance: Some(1e-5), ..set("complex", &[&COMPLEX])? },
    ])
}
