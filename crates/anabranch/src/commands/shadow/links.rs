//! The commands that make, show, pause and delete links.

use std::path::PathBuf;

use hyper::Method;
use serde_json::{Value, json};

use super::link_file::LinkFile;
use super::{Answer, LINKS, Link, Selection, items, status, takes_writes, text};
use crate::admin_api::AdminApi;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Report, Sheet, Table, counted, printable, row, warn};

#[derive(clap::Args)]
pub(crate) struct Change {
    /// The link's YAML file, as from `anabranch shadow config generate`
    #[arg(short, long, value_name = "FILE")]
    config_file: PathBuf,
    /// Check the connection and the permissions, list what would be copied, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Change {
    pub(super) async fn create(self, cx: &Context) -> Result<(), Failure> {
        let body = LinkFile::read(&self.config_file)?.body(self.dry_run);
        let action = format!("create a shadow link from {}", self.config_file.display());
        self.report(cx, &AdminApi::new(cx)?.call(&action, Method::POST, LINKS, Some(body)).await?)
    }

    pub(super) async fn update(self, cx: &Context, name: Option<String>) -> Result<(), Failure> {
        let file = LinkFile::read(&self.config_file)?;
        let name = name.or_else(|| file.name.clone()).ok_or_else(|| {
            let help = "with `anabranch shadow update NAME`, the broker says what is wrong with the file".to_owned();
            Failure::new(format!("cannot find the link's name in {}", self.config_file.display())).help(help)
        })?;
        self.report(cx, &Link::new(cx, &name)?.call("update", Method::PUT, "", Some(file.body(self.dry_run))).await?)
    }

    /// A problem fails only a dry run. A stored link keeps trying.
    fn report(&self, cx: &Context, answer: &Value) -> Result<(), Failure> {
        let names = |key, column| Table::new(&[column], items(&answer[key]).iter().map(|name| row![name]));
        let topics = items(&answer["topics"]).iter().map(|topic| row![topic["name"], topic["partition_count"]]);
        let sheet = Sheet::default()
            .field("link", answer["link"]["name"].clone())
            .field("state", if self.dry_run { json!("DRY_RUN") } else { answer["link"]["state"].clone() })
            .field("source_cluster_id", answer["link"]["source_cluster_id"].clone())
            .field("acls", answer["acl_count"].clone())
            .table("topics", Table::new(&["topic", "partitions"], topics))
            .table("groups", names("groups", "group"))
            .table("roles", names("roles", "role"));
        cx.print(&Answer { json: answer, text: sheet.text() })?;
        let problems = items(&answer["problems"]);
        problems.iter().for_each(|problem| warn(text(problem)));
        match problems.len() {
            count @ 1.. if self.dry_run => {
                Err(Failure::new(format!("the link would have {}", counted(count, "problem"))))
            }
            _ => Ok(()),
        }
    }
}

pub(super) async fn list(cx: &Context) -> Result<(), Failure> {
    let answer: Value = AdminApi::new(cx)?.call("list shadow links", Method::GET, LINKS, None).await?;
    let rows = items(&answer["links"]).iter().map(|link| {
        let servers = &link["config"]["client_options"]["bootstrap_servers"];
        row![link["name"], link["state"], link["topic_count"], link["source_cluster_id"], servers]
    });
    cx.print(&Table::new(&["name", "state", "topic_count", "source_cluster_id", "bootstrap_servers"], rows))
}

/// As text it is a link's file, which `update` takes once its secrets are filled in.
pub(super) async fn describe(cx: &Context, name: &str) -> Result<(), Failure> {
    let answer = Link::new(cx, name)?.call("describe", Method::GET, "", None).await?;
    let yaml = serde_saphyr::to_string(&answer["config"]).map_err(Failure::new)?;
    cx.print(&Answer { json: &answer, text: yaml.lines().map(|line| printable(line) + "\n").collect() })
}

/// `verb` is `pause` or `resume`.
pub(super) async fn switch(cx: &Context, verb: &str, Selection { name, topics }: Selection) -> Result<(), Failure> {
    let body = Some(json!({ "topics": topics }));
    let answer = Link::new(cx, &name)?.call(verb, Method::POST, &format!("/{verb}"), body).await?;
    cx.print(&status::report(&answer, false))
}

pub(super) async fn delete(cx: &Context, name: &str, force: bool) -> Result<(), Failure> {
    let link = Link::new(cx, name)?;
    let status = link.status().await?;
    let is_copy = |topic: &&Value| !takes_writes(topic) && !items(&topic["partitions"]).is_empty();
    let copies = items(&status["topics"]).iter().filter(is_copy).count();
    let consequence =
        if force && copies > 0 { format!(" and fail over {}", counted(copies, "topic")) } else { "".into() };
    cx.confirm(&format!("delete shadow link {name:?}{consequence}"))?;
    link.call("delete", Method::DELETE, &format!("?force={force}"), None).await?;
    cx.print(&Table::new(&["name", "status"], [row![name, "OK"]]))
}
