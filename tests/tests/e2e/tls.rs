//! Servers that take only TLS, with certificates that are checked.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Database, Engine, Project, Servers, StoreKind};

cases!(certificates_are_checked {
    postgres: (Engine::Postgres, "sslmode=disable", "sslmode=verify-full", "sslrootcert"),
    mysql: (Engine::MySql, "ssl-mode=disabled", "ssl-mode=verify_identity", "ssl-ca"),
});
fn certificates_are_checked(engine: Engine, plain: &str, checked: &str, authority: &str) -> Result<()> {
    let name = format!("{}-tls", engine.name());
    let servers = Servers::private(&[&name])?;
    let database = Database::on(&servers, engine)?;
    shop::fill(&database)?;
    let mut project = Project::on(&servers, &database, StoreKind::Folder, &shop::job(CUTOFF))?;
    let url = |options: &str| format!("{}?{options}", database.url);

    project.run().env("SOURCE_URL", url(plain)).exits(1)?.says(&["TLS"])?;
    project.run().env("SOURCE_URL", url(checked)).exits(1)?.says(&["TLS", "certificate"])?;

    project.set_source(&url(&format!("{checked}&{authority}={}", servers.file(&name, "ca.pem")?.display())));
    shop::oracle(&database, CUTOFF)?.round_trip(&project).map(drop)
}
