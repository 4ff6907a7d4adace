//! Flags, variables and the file; and one clear message for each way that a start can fail.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, above},
    program::{Finish, ringway},
};

/// `run --check` on a settings file, which gets the key file that lies beside it.
fn check(cluster: &Cluster, file: &str) -> Command {
    let path = cluster.dir.path().join("node.toml");
    fs::write(cluster.dir.path().join("cluster.key"), &cluster.key).unwrap();
    fs::write(&path, format!("{file}\nkey-file = 'cluster.key'\ninit = true\n")).unwrap();
    let mut command = ringway(&["run", "--check", "--config"]);
    command.arg(path);
    command
}

fn resolved(command: &mut Command) -> Value {
    command.arg("--json").json()["settings"].take()
}

#[test]
fn flags_win_over_variables_and_variables_over_the_file() {
    let cluster = Cluster::empty();
    let file = "name = 'file'\ncluster = 'file'\nshards = 3\necho = true\ngso = false\njoin = ['a', 'b:1']";
    let from_file = resolved(&mut check(&cluster, file));
    assert!(from_file["name"] == "file" && from_file["echo"] == true && from_file["gso"] == false);
    assert_eq!(from_file["join"], json!(["a", "b:1"]));
    assert_eq!(from_file["key-file"], json!(cluster.dir.path().join("cluster.key")));

    let mut command = check(&cluster, file);
    command.envs([
        ("RINGWAY_NAME", "variable"),
        ("RINGWAY_CLUSTER", " variable\r"),
        ("RINGWAY_SHARDS", ""),
    ]);
    command.envs([
        ("RINGWAY_JOIN", "c, d"),
        ("RINGWAY_GSO", "yes"),
        ("RINGWAY_PORT", "tcp://10.0.0.1:1"),
    ]);
    let layered = resolved(command.args(["--name", "flag", "--echo=false"]));
    assert!(
        layered["name"] == "flag" && layered["cluster"] == "variable" && layered["shards"] == "3"
    );
    assert!(layered["echo"] == false && layered["gso"] == true);
    assert_eq!(layered["join"], json!(["c", "d"]));
    assert_eq!(resolved(check(&cluster, file).args(["--join", "e"]))["join"], json!(["e"]));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let cluster = Cluster::empty();
    let clean = check(&cluster, "table-budget = 2000\njoin = ['a', 'b']\necho = true").text();
    let typed = "\u{feff}# mine\r\n\r\n  Table_Budget = \"2000\"\r\njoin = \"a, b\" # both\r\necho = 'yes'\r";
    assert_eq!(check(&cluster, typed).text(), clean);

    let printed = cluster.dir.path().join("printed.toml");
    fs::write(&printed, &clean).unwrap();
    assert_eq!(ringway(&["run", "--check"]).env("RINGWAY_CONFIG", printed).text(), clean);
}

#[test]
fn a_bad_setting_exits_2_with_one_message_that_names_it() {
    let cluster = Cluster::empty();
    let files: [(&str, &[&str]); 10] = [
        ("name\u{a0}= 'a'", &["line 1", "\\u{a0}"]),
        ("listn = '127.0.0.1:1'", &["\"listn\"", "node.toml", "did you mean \"listen\"?"]),
        ("datadir = 'x'", &["did you mean \"data-dir\"?"]),
        ("[ringway]\nname = 'a'", &["[section]"]),
        ("\nname = a b", &["node.toml, line 2"]),
        ("shards = 'many'", &["\"shards\" in", "\"many\""]),
        ("io = 'epoll'", &["\"io\" in", "auto, uring, mio"]),
        ("name = ['a', 'b']", &["\"name\" in", "not a list"]),
        ("data_dir = 'a'\ndata-dir = 'b'", &["twice"]),
        ("name = \"a\\u001b[2J\\nb\"", &["\"name\" in", "\\u{1b}[2J\\nb"]),
    ];
    for (file, words) in files {
        check(&cluster, file).fails(2, words);
    }
    for (flag, value) in [
        ("listen", "7420"),
        ("advertise", "0.0.0.0:7420"),
        ("advertise", "[::]:7420"),
        ("shards", "0"),
        ("busy-poll", "5"),
        ("datagram-bytes", "10"),
        ("table-memory", "0"),
        ("gateway", "statsd"),
        ("join", "a:port"),
        ("key-file", "/no/such/file"),
        ("key-file", "/dev/zero"),
        ("no-such-flag", "1"),
    ] {
        check(&cluster, "").arg(format!("--{flag}={value}")).fails(2, &[&format!("--{flag}")]);
    }
    check(&cluster, "").env("RINGWAY_ADMIN", "nowhere").fails(2, &["RINGWAY_ADMIN", "IP:PORT"]);
    ringway(&["run", "--check", "--init"]).fails(2, &["--key-file", "keygen"]);
    ringway(&["run", "--config", "/dev/zero"]).fails(2, &["--config"]);

    let misspelt = check(&cluster, "").env("RINGWAY_DATADIR", "x").fed(b"");
    assert!(String::from_utf8_lossy(&misspelt.stderr).contains("did you mean RINGWAY_DATA_DIR?"));
}

#[test]
fn an_error_repeats_only_the_start_of_a_long_text() {
    let cluster = Cluster::empty();
    let long = "é".repeat(20_000);
    let is_brief = |command: &mut Command| {
        let output = command.fed(b"");
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && said.len() < 600, "{said:.1000}");
    };
    for file in ["'@' = 1", "['@']", "'@' = 1\n'@' = 2", "a = @"] {
        is_brief(&mut check(&cluster, &file.replace('@', &long)));
    }
    for key in ["shards", "name", "io", "join", "gateway", "forward-to", "data-dir", "log-level"] {
        is_brief(&mut check(&cluster, &format!("{key} = '{long}'")));
        is_brief(check(&cluster, "").arg(format!("--{key}={long}")));
    }
    is_brief(check(&cluster, "").env("RINGWAY_KEY_FILE", &long));
}

#[test]
fn a_bad_argument_cannot_act_on_a_terminal() {
    for words in ["@", "run --name=a@", "run --io=@", "run --@", "send --@", "send k v @"] {
        let mut command = ringway(&[]);
        command.args(words.replace('@', "x\x1b[2J").split(' ')).env("CLICOLOR_FORCE", "1");
        let said = String::from_utf8(command.fed(b"").stderr).unwrap();
        assert!(said.contains(r"x\u001b[2J") && !said.contains("\x1b[2J"), "{words}: {said:?}");
    }
}

#[test]
fn a_taken_port_or_data_directory_exits_1_with_one_message() {
    let mut cluster = Cluster::of(1);
    let locked = cluster[0].data_dir.clone();
    let node = cluster.add(&[]);
    for port in [node.listen, above(node.listen, 1), node.client] {
        let _holder = UdpSocket::bind(port).unwrap();
        node.command().fails(1, &[&port.to_string(), "in use"]);
    }
    let own = std::mem::replace(&mut node.data_dir, locked);
    node.command().fails(1, &[node.data_dir.to_str().unwrap(), "locked"]);

    let said = node.command().arg("--log-format=json").fed(b"").stderr;
    assert_eq!(serde_json::from_slice::<Value>(&said).unwrap()["level"], "ERROR");

    // Last, since a node does not wait for this port to be let go of.
    node.data_dir = own;
    let _holder = TcpListener::bind(node.admin).unwrap();
    node.command().fails(1, &["admin", &node.admin.to_string(), "in use"]);
}
