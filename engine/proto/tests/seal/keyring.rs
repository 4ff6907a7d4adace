use std::collections::BTreeMap;

use ringway_proto::seal::{KeyFileError, Keyring};

use crate::keys;

fn line(fill: u8) -> String {
    Keyring::format_key([fill; 32])
}

#[test]
fn a_file_as_people_type_it_reads_like_a_clean_one() {
    let (a, b) = (line(0xab), line(0xcd));
    for file in [
        format!("{a}\n{b}\n"),
        format!("{a}\n{b}"),
        format!("{a}\r\n{b}\r\n"),
        format!("{a}\r{b}\r"),
        format!("\u{feff}{a}\n\u{feff}{b}\n"),
        format!("\n\n  {a}\t\n \n\u{a0}{b} \n\n"),
        format!("# clé de l'été\n{a} # new\n#{}\n{b}#old\n", line(1)),
        format!("{}\n{b}\n", a.to_uppercase()),
        format!("{a}\n{b}\n{a}\n"),
    ] {
        assert_eq!(Keyring::parse(&file), Ok(keys(&[0xab, 0xcd])), "{file:?}");
    }
    assert_eq!(Keyring::parse([b"# Latin-1 \xe9\n", a.as_bytes()].concat()), Ok(keys(&[0xab])));
    assert_ne!(keys(&[0xab, 0xcd]), keys(&[0xcd, 0xab]));
}

#[test]
fn an_error_names_the_line_and_repeats_nothing() {
    let a = line(0xab);
    for (file, error) in [
        (String::new(), KeyFileError::NoKey),
        (format!("# {a}\n\n"), KeyFileError::NoKey),
        (format!("# keys\r\n\r\n{}", &a[1..]), KeyFileError::Length { line: 3, digits: 63 }),
        (format!("{a}{a}"), KeyFileError::Length { line: 1, digits: 128 }),
        (format!("{a}\nkey = {a}"), KeyFileError::NotHex { line: 2 }),
        ((0..17).map(|fill| line(fill) + "\n").collect(), KeyFileError::TooMany { line: 17 }),
        (format!("{a}{}", "\n".repeat(65_536)), KeyFileError::TooLarge),
    ] {
        assert_eq!(Keyring::parse(&file), Err(error));
        assert!(!format!("{error} {error:?}").contains("abab"));
    }
}

#[test]
fn debug_shows_no_key() {
    assert_eq!(format!("{:?}", keys(&[0xab, 0xcd])), "Keyring { count: 2, .. }");
}

#[test]
fn keys_that_headers_cannot_tell_apart_are_refused() {
    let mut by_id = BTreeMap::new();
    let twins = (0..=u16::MAX).find_map(|number| {
        let mut key = [0; 32];
        key[..2].copy_from_slice(&number.to_le_bytes());
        by_id
            .insert(Keyring::new(key).fingerprints().collect::<String>(), key)
            .map(|twin| [twin, key])
    });
    assert_eq!(Keyring::from_keys(twins.unwrap()), Err(KeyFileError::SameId { line: 2 }));
}
