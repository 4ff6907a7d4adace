//! The manual's commands run, and its tables match the program.

use std::{
    env, fs,
    net::{Ipv4Addr, UdpSocket},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use ringway::DropReason;
use tempfile::TempDir;

use crate::{
    cluster::{Cluster, private_loopback},
    gateways::collect,
    program::{Finish, PROGRAM, Running, clean, exit_of, read, repository, ringway, wait_until},
};

fn page(name: &str) -> String {
    read(repository(&format!("docs/{name}.md")))
}

/// The manual, and the pages that lead to it.
fn pages() -> Vec<PathBuf> {
    let folders = [".", "docs", "docs/guides", "docs/reference", "docs/internals", "results"];
    let entries = folders.iter().flat_map(|folder| fs::read_dir(repository(folder)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// The code blocks of a page that have one of `languages`.
fn blocks(page: &str, languages: &[&str]) -> Vec<String> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks
        .filter(|(language, _)| languages.contains(language))
        .map(|(_, code)| code.into())
        .collect()
}

/// Kills the nodes that a script left in the background.
struct Script(Running);

impl Drop for Script {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.0.id() as i32), Signal::SIGKILL);
    }
}

/// Moves the manual's addresses to a site of its own, and its ports above all that `free_ports` gives.
fn relocate(site: Ipv4Addr, text: &str) -> String {
    let [_, a, b, _] = site.octets();
    let text = text.replace("127.0.0.", &format!("127.{a}.{b}."));
    text.replace(":74", ":304").replace("812", "3012")
}

/// Runs shell blocks as one script, and returns what it printed.
fn run(site: Ipv4Addr, blocks: &[String]) -> String {
    let relocate = |text: &str| relocate(site, text);
    let dir = TempDir::new().unwrap();
    let output = fs::File::create(dir.path().join("output")).unwrap();
    let built = Path::new(PROGRAM).parent().unwrap().display();
    let path = format!("{built}:{built}/examples:{}", env::var("PATH").unwrap());
    let mut shell = clean("bash");
    shell.args(["-euxc", &relocate(&blocks.concat())]).current_dir(&dir).process_group(0);
    shell.env("PATH", path).env("RINGWAY_SHARDS", "1").env("RINGWAY_PINNING", "off");
    shell
        .env("RINGWAY_CLIENT", relocate("127.0.0.1:7410"))
        .env("RINGWAY_ADMIN", relocate("127.0.0.1:7411"));
    let mut script =
        Script(Running(shell.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap()));
    let status = exit_of(&mut script.0);
    let output = read(dir.path().join("output"));
    assert!(status.success(), "{output}");
    output
}

#[test]
fn the_first_cluster_and_its_operations_run_as_written() {
    let mut script = blocks(&page("guides/first-cluster"), &["sh"]);
    let stop = script.pop().unwrap();
    script.extend(blocks(&page("guides/operations"), &["sh"]));
    script.push(stop);
    let output = run(private_loopback(), &script);
    assert!(output.lines().any(|line| line == "hello"), "{output}");
    assert!(output.contains("read the key file again"), "{output}");
}

#[test]
fn the_rust_tutorial_runs_as_written() {
    let tutorial = page("tutorial-rust");
    let example = read(repository("engine/cli/examples/chat.rs"));
    assert_eq!(blocks(&tutorial, &["rust"]).join("\n"), example.split_once("\n\n").unwrap().1);
    let program = Path::new(PROGRAM).with_file_name("examples/chat");
    assert!(program.exists(), "first run `cargo build -p ringway-cli --example chat`");

    let output = run(private_loopback(), &blocks(&tutorial, &["sh"]));
    let looks = output.lines().filter_map(|line| {
        let (count, answer) = line.strip_prefix("   ")?.trim_start().split_once(' ')?;
        Some((count.parse::<u32>().ok()?, answer))
    });
    let looks: Vec<_> = looks.collect();
    let lost = looks.get(3).map_or(0, |look| look.0);
    let (whole, marker) = ((30, "hello"), "(earlier lines may be lost)");
    assert_eq!(looks, [whole, whole, whole, (lost, marker), (30 - lost, "hello")], "{output}");
}

#[test]
fn the_gateway_and_settings_pages_run_as_written() {
    let site = private_loopback();
    let servers = ["127.0.0.1:8126", "127.0.0.2:8126"]
        .map(|server| UdpSocket::bind(relocate(site, server)).unwrap());
    run(site, &blocks(&page("guides/gateways"), &["sh"]));
    let mut arrived = Vec::new();
    wait_until("the lines to arrive", || {
        collect(&servers, &mut arrived);
        arrived.len() >= 2
    });
    arrived.sort();
    let lines: Vec<_> = arrived.into_iter().map(|(line, _)| line).collect();
    assert_eq!(lines, ["latency:12|ms|#env:prod", "logins:1|c"]);

    assert!(run(site, &blocks(&page("reference/settings"), &["sh"])).contains("shards = \"4\""));
}

#[test]
fn every_command_in_the_docs_has_only_flags_that_exist() {
    let code: String =
        pages().iter().flat_map(|path| blocks(&read(path), &["sh", "shell"])).collect();
    let code = code.replace("\\\n", " ");
    let commands: Vec<_> =
        code.lines().filter_map(|line| line.trim().strip_prefix("ringway ")).collect();
    assert!(commands.len() > 10);
    for command in commands {
        let words: Vec<_> = command
            .split_whitespace()
            .take_while(|word| !word.starts_with(['#', '|', '&', '>']))
            .collect();
        let depth = if words[0] == "simulate" { 2 } else { 1 };
        let help = ringway(&words[..depth]).arg("--help").text();
        for flag in words
            .iter()
            .filter(|word| word.starts_with("--"))
            .filter_map(|word| word.split('=').next())
        {
            assert!(
                help.split([' ', '[', '\n']).any(|word| word == flag),
                "ringway {command}: {flag}"
            );
        }
    }
}

#[test]
fn the_tables_name_every_setting_metric_and_drop_reason() {
    let (help, settings) = (ringway(&["run", "--help"]).text(), page("reference/settings"));
    let flags =
        help.lines().filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next());
    let missing: Vec<_> = flags.filter(|flag| !settings.contains(&format!("`--{flag}"))).collect();
    assert!(missing.is_empty(), "{missing:?}");

    let (metrics, tables) = (Cluster::of(1)[0].metrics(), page("reference/metrics"));
    let names =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ringway_")?.split(' ').next());
    let names = names.chain(DropReason::ALL.iter().map(|reason| reason.label()));
    let missing: Vec<_> = names.filter(|name| !tables.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let kept = heading.trim().chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages() {
        let prose: String = read(&page).split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_heading = |line: &str| {
                line.starts_with('#') && anchor(line.trim_start_matches('#')) == heading
            };
            if !target.exists() || !heading.is_empty() && !read(&target).lines().any(is_heading) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
