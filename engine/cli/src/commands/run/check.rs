//! `ringway run --check`: the settings in force, as a settings file.

use anyhow::Result;
use clap::{ArgAction, ArgMatches};
use toml::Value;

use crate::{
    output,
    settings::{Settings, layers},
};

pub fn print(settings: &Settings, matches: &ArgMatches, json: bool) -> Result<()> {
    let (_, matches) = matches.subcommand().expect("this is a subcommand");
    let mut table = toml::Table::new();
    for arg in layers::all_settings().iter().filter(|arg| arg.get_id() != "config") {
        let id = arg.get_id().as_str();
        let words = matches.get_raw(id).into_iter().flatten();
        let mut words = words.map(|word| Value::from(word.to_string_lossy().trim()));
        let value = match (matches.try_get_one::<bool>(id), arg.get_action()) {
            (Ok(Some(&on)), _) => Some(on.into()),
            (_, ArgAction::Append) => Some(Value::Array(words.collect())),
            _ => words.next(),
        };
        table.extend(value.map(|value| (layers::key(arg).to_owned(), value)));
    }
    let keys = settings.keys()?;
    let keys: Vec<_> = keys.fingerprints().collect();
    if json {
        return output::json(&serde_json::json!({ "settings": table, "key_fingerprints": keys }));
    }
    table.to_string().lines().try_for_each(|line| output::line(output::printable(line)))?;
    output::line(format_args!("# key fingerprints: {}", keys.join(" ")))
}
