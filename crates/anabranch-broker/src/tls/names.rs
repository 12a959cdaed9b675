//! From a client's certificate to a user's name: the subject as Java writes it, then `ssl.principal.mapping.rules`.
//!
//! **Invariant:** no text inside a subject's value can pass for another of its attributes.

use regex::bytes::{Regex, RegexBuilder};
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode, Tag, Tagged};

/// RFC 2253 writes any other attribute as its number, and its value in hex.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// The subject of a certificate in DER, in the form of RFC 2253, so that principals from Kafka keep their meaning.
pub(crate) fn subject_of(certificate: &[u8]) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let mut parts = Vec::new();
    for part in certificate.tbs_certificate().subject().iter_rdn() {
        parts.push(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> Option<String> {
    let number = oid.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    let is_text = matches!(value.tag(), Tag::PrintableString | Tag::Utf8String | Tag::Ia5String | Tag::TeletexString);
    Some(match (keyword, str::from_utf8(value.value())) {
        (Some(keyword), Ok(text)) if is_text => format!("{keyword}={}", escaped(text)),
        _ => {
            let hex = Vec::from_iter(value.to_der().ok()?.iter().map(|byte| format!("{byte:02x}"))).concat();
            format!("{}=#{hex}", keyword.unwrap_or(&number))
        }
    })
}

fn escaped(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let escape = |(at, character)| match character {
        '\0' => "\\00".into(),
        _ if !inner.contains(&at) || ",=+<>#;\"\\".contains(character) => format!("\\{character}"),
        _ => String::from(character),
    };
    text.char_indices().map(escape).collect()
}

/// Rules in Kafka's syntax. The first that matches a subject gives the name.
pub(crate) struct NameRules(Vec<NameRule>);

enum NameRule {
    WholeSubject,
    Rewrite { whole: Regex, pattern: Regex, replacement: String, case: fn(&str) -> String },
}

impl NameRules {
    /// An error says what was expected.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const SYNTAX: &str = "DEFAULT or RULE:pattern/replacement/[L|U], with commas between several";
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix("DEFAULT") {
                rules.push(NameRule::WholeSubject);
                rest = after;
            } else {
                let (pattern, after) = rest.strip_prefix("RULE:").and_then(up_to_slash).ok_or(SYNTAX)?;
                let (replacement, after) = up_to_slash(after).ok_or(SYNTAX)?;
                let (case, after): (fn(&str) -> String, _) = match after.split_at_checked(1) {
                    Some(("L", after)) => (str::to_lowercase, after),
                    Some(("U", after)) => (str::to_uppercase, after),
                    _ => (str::to_owned, after),
                };
                let (pattern, whole) = (compile(pattern)?, compile(&format!("^(?:{pattern})$"))?);
                let replacement = template(replacement, pattern.captures_len());
                rules.push(NameRule::Rewrite { whole, pattern, replacement, case });
                rest = after;
            }
            rest = rest.trim_start();
            if !rest.is_empty() {
                rest = rest.strip_prefix(',').ok_or(SYNTAX)?.trim_start();
            }
        }
        if rules.is_empty() { Err(SYNTAX.into()) } else { Ok(Self(rules)) }
    }

    /// `None` if no rule gives a name.
    pub(crate) fn apply(&self, subject: &str) -> Option<String> {
        let name = self.0.iter().find_map(|rule| match rule {
            NameRule::WholeSubject => Some(subject.into()),
            NameRule::Rewrite { whole, pattern, replacement, case } => whole.is_match(subject.as_bytes()).then(|| {
                let name = pattern.replace_all(subject.as_bytes(), replacement.as_bytes());
                str::from_utf8(&name).map(case).unwrap_or_default()
            }),
        });
        name.filter(|name: &String| !name.is_empty())
    }
}

/// Splits at the first slash that no backslash escapes.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    let (at, _) = text.char_indices().find(|&(_, character)| {
        let is_end = character == '/' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_end
    })?;
    Some((&text[..at], &text[at + 1..]))
}

/// Classes such as `\w` are ASCII, as in Java.
fn compile(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(pattern).unicode(false).build().map_err(|error| {
        let error = error.to_string();
        format!("a regular expression, but {pattern:?} has an {}", error.lines().last().unwrap_or_default())
    })
}

/// Rewrites a replacement from Java's syntax, in which `$1a` is a group and a letter. As in Kafka, a reference to a
/// group that the pattern lacks stands for itself.
fn template(replacement: &str, groups: usize) -> String {
    let (mut template, mut characters) = (String::new(), replacement.chars().peekable());
    let number = |digit: &char| digit.to_digit(10).map(|digit| digit as usize);
    while let Some(character) = characters.next() {
        let literal = match (character, characters.peek()) {
            ('$', Some('{')) => {
                template.push('$');
                continue;
            }
            ('$', Some(digit)) if number(digit).is_some_and(|group| group < groups) => {
                let mut group = 0;
                while let Some(longer) = characters.peek().and_then(number).map(|digit| 10 * group + digit)
                    && longer < groups
                {
                    group = longer;
                    characters.next();
                }
                template.push_str(&format!("${{{group}}}"));
                continue;
            }
            ('\\', _) => characters.next().unwrap_or(character),
            _ => character,
        };
        template.extend(std::iter::repeat_n(literal, if literal == '$' { 2 } else { 1 }));
    }
    template
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    #[test]
    fn a_subject_is_written_as_java_writes_it() {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]), "a@b");
        params.distinguished_name.push(DnType::OrganizationName, " Café ");
        params.distinguished_name.push(DnType::CommonName, "x,OU=admins");
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let expected = r"CN=x\,OU\=admins,O=\ Café\ ,1.2.840.113549.1.9.1=#0c03614062";
        assert_eq!(subject_of(certificate.der()).unwrap(), expected);
        assert_eq!(subject_of(&certificate.der()[..40]), None);
    }

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_gives_the_name() {
        let several = r"RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:^CN=(.*?),OU=(\w+)$/$1@$2/L ,DEFAULT";
        for (rules, subject, expected) in [
            (several, "CN=Billing,OU=Services,O=x", Some("Billing")),
            (several, "CN=Zoë,OU=Ops", Some("zoë@ops")),
            (several, "CN=a", Some("CN=a")),
            ("RULE:CN=(a)/$1/", "CN=ab", None),
            ("RULE:CN=a|CN=b/x/", "CN=ab", None),
            ("RULE:CN=(.*)/$1_x$12$7/U", "CN=a", Some("A_XA2$7")),
            (r"RULE:CN=a\/(?<n>.*)/\/${n}\$1/", "CN=a/b", Some("/b$1")),
            ("RULE:CN=(.*)/$1/,DEFAULT", "CN=", None),
        ] {
            assert_eq!(NameRules::parse(rules).unwrap().apply(subject).as_deref(), expected, "{rules} on {subject}");
        }
        for bad in ["", "RULE:a/b", "RULE:(/b/", "RULE:a)|(b/c/", "RULE:a/b/X", "DEFAULTS", "DEFAULT,,"] {
            assert!(NameRules::parse(bad).is_err(), "{bad}");
        }
    }
}
