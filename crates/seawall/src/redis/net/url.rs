//! Reading an endpoint from a URL.

use ::redis::io::tcp::TcpSettings;
use ::redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisConnectionInfo,
    TlsCertificates,
};
use foldhash::HashMap;

use super::endpoint::Kind;
use super::{Address, Endpoint};
use crate::redis::ConfigError;

const SENTINEL_PORT: u16 = 26379;
const OPTIONS: [&str; 5] = ["ca", "cert", "key", "sentinel_user", "sentinel_password"];

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self, ConfigError> {
        Self::try_parse(url.trim())
            .map_err(|problem| ConfigError(format!("the Redis URL is wrong: {problem}")))
    }

    /// No message has any of the URL in it but a file's name, since a password that is not
    /// percent-encoded could end up in any part.
    fn try_parse(url: &str) -> Result<Self, String> {
        let wrong_scheme =
            "it must begin with redis://, redis+sentinel:// or redis+cluster://, or rediss for TLS";
        let (scheme, rest) = url.split_once("://").ok_or(wrong_scheme)?;
        let (scheme, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        if !["redis", "rediss", "valkey", "valkeys"].contains(&scheme) {
            return Err(wrong_scheme.into());
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if path.contains('@') || query.contains('@') && !query.contains('=') || url.contains('#') {
            return Err("percent-encode any `/`, `?` or `#` in its password".into());
        }
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        // In a form, but not here, a plus stands for a space.
        let query = query.replace('+', "%2B");
        let mut options: HashMap<_, _> =
            form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        if options.keys().any(|option| !OPTIONS.contains(&option.as_str())) {
            return Err(format!("its query may have only {}", OPTIONS.join(", ")));
        }
        let (kind, database) = match (kind, path.split_once('/').unwrap_or((path, ""))) {
            ("", _) if hosts.contains(',') => {
                return Err("several hosts need redis+sentinel:// or redis+cluster://".into());
            }
            ("", _) => (Kind::Standalone, path),
            ("cluster", ("" | "0", "")) => (Kind::Cluster, ""),
            ("cluster", _) => return Err("a Cluster has only database 0".into()),
            ("sentinel", ("", _)) => {
                return Err("name the group that the sentinels watch: .../mymaster".into());
            }
            ("sentinel", (group, database)) => {
                let mut login = RedisConnectionInfo::default();
                login = options
                    .remove("sentinel_user")
                    .into_iter()
                    .fold(login, |login, user| login.set_username(user));
                login = options
                    .remove("sentinel_password")
                    .into_iter()
                    .fold(login, |login, word| login.set_password(word));
                (Kind::Sentinel { group: group.to_owned(), login }, database)
            }
            _ => return Err(wrong_scheme.into()),
        };
        if options.keys().any(|option| option.starts_with("sentinel")) {
            return Err("a sentinel's user and password need redis+sentinel://".into());
        }
        let parse_host = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.contains(']'));
            let is_sentinel = matches!(kind, Kind::Sentinel { .. });
            let port =
                if is_sentinel && !has_port { format!(":{SENTINEL_PORT}") } else { String::new() };
            let url = format!("{scheme}://{login}{host}{port}/{database}");
            url.parse::<ConnectionInfo>()
                .map_err(|_| "a host, a port or the database's number is not valid")
        };
        let infos = hosts.split(',').map(parse_host).collect::<Result<Vec<_>, _>>()?;
        let seeds = infos.iter().filter_map(|info| Address::of(info.addr())).collect();
        let template = with_certificates(infos[0].clone(), &options)?;
        let login = template
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        let template = template
            .set_redis_settings(login)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok(Self { kind, seeds, template })
    }
}

fn with_certificates(
    info: ConnectionInfo,
    options: &HashMap<String, String>,
) -> Result<ConnectionInfo, String> {
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        return if options.is_empty() {
            Ok(info)
        } else {
            Err("certificates need rediss://".into())
        };
    }
    // The client library panics unless the process has chosen. If it has, this does nothing.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let read = |option: &str| {
        let read = |file| {
            std::fs::read(file)
                .map_err(|error| format!("cannot read `{option}`, {file:?}: {error}"))
        };
        options.get(option).map(read).transpose()
    };
    let client_tls = match (read("cert")?, read("key")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err("`cert` and `key` go together".into()),
    };
    let client =
        Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: read("ca")? });
    Ok(client
        .map_err(|error| format!("a certificate is not valid: {error}"))?
        .get_connection_info()
        .clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeds(endpoint: &Endpoint) -> Vec<String> {
        endpoint.seeds.iter().map(Address::to_string).collect()
    }

    #[test]
    fn each_form_gives_its_hosts_login_and_database() {
        let endpoint = Endpoint::parse(" valkey://app:p%2Fw@rd@cache.example/3\r\n").unwrap();
        let login = endpoint.template.redis_settings();
        assert_eq!(
            (login.username(), login.password(), login.db()),
            (Some("app"), Some("p/w@rd"), 3)
        );
        assert_eq!(seeds(&endpoint), ["cache.example:6379"]);

        let url = "redis+sentinel://:data@a,[::1],[::1]:5/main/2?sentinel_password=s%26+";
        let endpoint = Endpoint::parse(url).unwrap();
        let Kind::Sentinel { group, login } = &endpoint.kind else { panic!() };
        assert_eq!(
            (&**group, login.password(), login.db(), endpoint.database()),
            ("main", Some("s&+"), 0, 2)
        );
        assert_eq!(seeds(&endpoint), ["a:26379", "[::1]:26379", "[::1]:5"]);

        assert_eq!(seeds(&Endpoint::parse("rediss+cluster://a:1,b/").unwrap()), ["a:1", "b:6379"]);
    }

    #[test]
    fn a_wrong_url_is_explained_without_its_password() {
        for (url, hint) in [
            ("cache.example:6379", "must begin with"),
            ("http://:secret@a", "must begin with"),
            ("redis+ring://:secret@a", "must begin with"),
            ("redis://:secret@", "a host"),
            ("redis://:secret@a:port", "a port"),
            ("redis://:secret@a/db", "the database"),
            ("redis://:secret@a,b", "several hosts"),
            ("redis://:se/secret@a", "percent-encode"),
            ("redis://:se?secret@a", "percent-encode"),
            ("redis://:se#secret@a", "percent-encode"),
            ("redis://a?password=secret", "may have only"),
            ("redis://a?sentinel_password=secret", "need redis+sentinel"),
            ("redis://:secret@a?ca=ca.pem", "need rediss"),
            ("rediss://:secret@a?ca=no-such-file", "cannot read `ca`"),
            ("redis+sentinel://:secret@a", "name the group"),
            ("redis+cluster://:secret@a/1", "only database 0"),
        ] {
            let problem = Endpoint::parse(url).err().expect(url).to_string();
            assert!(problem.contains(hint) && !problem.contains("secret"), "{url}: {problem}");
        }
    }
}
