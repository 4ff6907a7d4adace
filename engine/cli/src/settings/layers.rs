//! Fills the flags that were not given from `RINGWAY_*` variables, and then from the TOML file.
//!
//! Both become the flags' defaults, so one definition and one parser serve all three.

use std::{
    collections::BTreeMap,
    env,
    error::Error as _,
    ffi::OsString,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, ValueHint,
    error::{ContextKind, ContextValue},
    parser::ValueSource,
};

use super::{BadSetting, Settings};
use crate::{limits::CONFIG_BYTES_MAX, output::printable};

/// Enough to know a mistake by.
const EXCERPT_CHARS_MAX: usize = 80;

/// What a variable or the file says about one setting.
struct Given {
    /// Where it says so, for messages.
    origin: String,
    values: Vec<OsString>,
}

/// Parses this process's arguments. Like any clap parser, it exits on `--help` and on a bad flag.
pub fn resolve(program: fn() -> Command) -> Result<ArgMatches, BadSetting> {
    let flags = program().try_get_matches().unwrap_or_else(|error| with_excerpts(error).exit());
    let (name, flags) = flags.subcommand().expect("a subcommand is required");
    let command = program().find_subcommand(name).expect("it was just parsed").clone();
    let command = apply(command, flags)?;
    Ok(program().mut_subcommand(name, |_| command).get_matches())
}

/// As much of a user's text as an error repeats.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS_MAX) {
        Some((end, _)) => format!("{}... ({} bytes)", &text[..end], text.len()),
        None => text.into(),
    }
}

/// clap repeats a bad argument whole and raw, in its message and in its tips.
fn with_excerpts(mut error: clap::Error) -> clap::Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidValue, InvalidSubcommand] {
        let Some(ContextValue::String(text)) = error.get(kind) else { continue };
        let shown = printable(&excerpt(text)).into_owned();
        if shown != *text {
            error.insert(kind, ContextValue::String(shown));
            error.remove(Suggested);
        }
    }
    error
}

/// Gives `command` the defaults that variables and the file hold for the flags absent in `flags`.
fn apply(mut command: Command, flags: &ArgMatches) -> Result<Command, BadSetting> {
    if command.get_arguments().all(|arg| arg.get_id() != "config") {
        return Ok(command);
    }
    let all = all_settings();
    let config =
        flags.get_one("config").cloned().or_else(|| variable("RINGWAY_CONFIG").map(PathBuf::from));
    let mut file = config.map(|path| read_file(&path, &all)).transpose()?.unwrap_or_default();
    for id in all.iter().map(|setting| setting.get_id().as_str()) {
        let Some(arg) = command.get_arguments().find(|arg| arg.get_id() == id) else { continue };
        if flags.value_source(id) == Some(ValueSource::CommandLine) {
            continue;
        }
        let origin = variable_name(arg);
        let from_variable = variable(&origin).map(|value| Given { origin, values: vec![value] });
        if let Some(given) = from_variable.or(file.remove(id)) {
            given.values.iter().try_for_each(|value| check(arg, &given.origin, value))?;
            command = command.mut_arg(id, |arg| arg.default_values(given.values));
        }
    }
    Ok(command)
}

/// Pairs each variable that looks like a misspelt setting with that setting. These are not errors,
/// because Kubernetes makes up variables such as `RINGWAY_PORT` for a service named ringway.
pub fn misspelt_variables() -> Vec<(String, String)> {
    let known: Vec<_> = all_settings().iter().map(variable_name).collect();
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let unknown = names.filter(|name| name.starts_with("RINGWAY_") && !known.contains(name));
    let meant = |name: &str| known.iter().find(|known| strsim::osa_distance(known, name) <= 2);
    unknown.filter_map(|name| meant(&name).map(|meant| (name, meant.clone()))).collect()
}

/// Every setting's flag.
pub fn all_settings() -> Vec<Arg> {
    Settings::augment_args(Command::new("run")).get_arguments().cloned().collect()
}

/// A setting's flag without the dashes, which is also its key in the file.
pub fn key(arg: &Arg) -> &str {
    arg.get_long().expect("every setting has a long flag")
}

fn variable_name(arg: &Arg) -> String {
    format!("RINGWAY_{}", key(arg).to_uppercase().replace('-', "_"))
}

/// Templates leave unused variables empty, so an empty one counts as unset.
fn variable(name: &str) -> Option<OsString> {
    let value = env::var_os(name)?;
    let value = value.to_str().map_or(value.clone(), |text| text.trim().into());
    (!value.is_empty()).then_some(value)
}

fn check(arg: &Arg, origin: &str, value: &OsString) -> Result<(), BadSetting> {
    let mut flag = OsString::from(format!("--{}=", key(arg)));
    flag.push(value);
    let alone = Command::new("run").no_binary_name(true).arg(arg.clone());
    let Err(error) = alone.try_get_matches_from([flag]) else { return Ok(()) };
    let choices: Vec<_> =
        arg.get_possible_values().iter().map(|c| c.get_name().to_owned()).collect();
    let why = match error.source() {
        Some(why) => why.to_string(),
        None if choices.is_empty() => error.kind().to_string(),
        None => format!("it is one of {}", choices.join(", ")),
    };
    let value = excerpt(&value.to_string_lossy());
    Err(BadSetting(format!("invalid value {value:?} for {origin}: {why}")))
}

fn read_file(path: &Path, all: &[Arg]) -> Result<BTreeMap<String, Given>, BadSetting> {
    let shown = path.display();
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(CONFIG_BYTES_MAX + 1).read_to_string(&mut text))
        .map_err(|error| BadSetting(format!("cannot read --config {shown}: {error}")))?;
    if text.len() as u64 > CONFIG_BYTES_MAX {
        return Err(BadSetting(format!("--config {shown} is over {CONFIG_BYTES_MAX} bytes")));
    }
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let line = text[..at].split('\n').count();
        // The file may be the key file by mistake, so only a look-alike is quoted.
        let mut from_there = text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines();
        let hidden = |c: &char| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(*c));
        let odd = from_there.next().unwrap_or_default().chars().find(hidden);
        let odd = odd.map(|c| format!(" (it has {c:?}, which TOML takes only inside quotes)"));
        BadSetting(format!(
            "{shown}, line {line}{}: {:.200}",
            odd.unwrap_or_default(),
            error.message()
        ))
    })?;
    let mut settings = BTreeMap::new();
    let in_file = || all.iter().filter(|arg| arg.get_id() != "config");
    for (name, value) in table {
        let name = excerpt(&name);
        let origin = format!("{name:?} in {shown}");
        let spelt = name.to_lowercase().replace('_', "-");
        let Some(arg) = in_file().find(|arg| key(arg) == spelt) else {
            let advice = if value.is_table() {
                "settings stand at the top of the file, under no [section]".into()
            } else {
                suggestion(&spelt, in_file().map(key))
            };
            return Err(BadSetting(format!("unknown setting {origin}; {advice}")));
        };
        let values =
            values(arg, value, path).map_err(|why| BadSetting(format!("{origin} {why}")))?;
        if settings.insert(arg.get_id().to_string(), Given { origin, values }).is_some() {
            return Err(BadSetting(format!("{:?} is set twice in {shown}", key(arg))));
        }
    }
    Ok(settings)
}

fn suggestion<'a>(unknown: &str, keys: impl Iterator<Item = &'a str>) -> String {
    let scored = keys.map(|key| (strsim::jaro_winkler(unknown, key), key));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, key)) if likeness > 0.75 => format!("did you mean {key:?}?"),
        _ => "`ringway run --help` lists them all".into(),
    }
}

/// A TOML value as the words that would follow its flag.
fn values(arg: &Arg, value: toml::Value, file: &Path) -> Result<Vec<OsString>, &'static str> {
    let items = match value {
        toml::Value::Array(items) if matches!(arg.get_action(), ArgAction::Append) => items,
        toml::Value::Array(_) => return Err("takes one value, not a list"),
        value => vec![value],
    };
    let is_path = matches!(arg.get_value_hint(), ValueHint::FilePath | ValueHint::DirPath);
    let word = |item| match item {
        toml::Value::String(path) if is_path && !path.is_empty() => {
            Ok(file.parent().unwrap_or(file).join(path).into())
        }
        toml::Value::String(text) => Ok(text.trim().into()),
        toml::Value::Array(_) | toml::Value::Table(_) => Err("cannot hold a nested list or table"),
        scalar => Ok(scalar.to_string().into()),
    };
    items.into_iter().map(word).collect()
}
