//! Measures ringway beside its floors and peers, and writes `results/`.

fn main() -> anyhow::Result<()> {
    ringway_bench::main()
}
