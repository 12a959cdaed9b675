//! `anabranch topic consume`: prints records.
//!
//! **Invariant:** a record is committed only after it has been written to standard output.
//! **Invariant:** however it ends, short of a second signal, it commits and leaves its group first.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anabranch_client::consumer::{Chunk, CommitError, ConsumeError, Consumer, Isolation, Position, Record};
use anabranch_client::{Client, Offset};
use rustix::fs::{FileType, fstat};

use super::Topics;
use crate::context::{Context, Format};
use crate::failure::{Failure, address_help};
use crate::offsets::{Bounds, Place, Range};
use crate::output::{self, Progress, Sheet};
use crate::records::{Fields, Writer};
use crate::selection::{self, Selection};
use crate::signals::Interrupt;

/// How long after a signal a slow reader has to take what is being written.
const LAST_WRITE_WAIT_MAX: Duration = Duration::from_secs(2);
/// New topics and partitions should show up while someone is watching.
const DEFAULTS: [(&str, &str); 1] = [("metadata.max.age.ms", "5000")];

#[derive(clap::Args)]
#[command(after_help = r"Offsets:
  start, end   N   +N after the start   -N before the end   @TIME
  FROM:TO      stops before TO, which is end, N or @TIME; :end reads what is there now
  TIME         Unix seconds or milliseconds, 2030-01-31, 2030-01-31T12:00:00Z, or -1h30m

Format strings:
  %t topic   %k key   %v value   %p partition   %o offset   %d timestamp   %i count
  %T %K %V their lengths   %H number of headers   %h{%k=%v } each header   \n \t \xNN
  %v{hex}   %v{base64}   %d{iso}   %V{big32}

Examples:
  anabranch topic consume orders --offset :end
  anabranch topic consume orders --offset -10 --format '%p %o %k %v\n'
  anabranch topic consume '^logs\.' --offset @-15m --format json
  anabranch topic consume orders --group billing --num 100")]
pub(crate) struct Args {
    #[command(flatten)]
    topics: Topics,
    /// Share the partitions with this group, go on from its offsets, and commit what is printed
    #[arg(short, long)]
    group: Option<String>,
    /// Where to start if no offset is committed, and where to stop [default: start]
    #[arg(short, long, value_name = "RANGE", value_parser = Range::parse, allow_hyphen_values = true)]
    offset: Option<Range>,
    /// Stop after this many records; 0 is no limit
    #[arg(short, long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    num: u64,
    /// Only these partitions of each topic
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', conflicts_with = "group")]
    partitions: Vec<i32>,
    /// Leave out the records of aborted and open transactions
    #[arg(long)]
    read_committed: bool,
}

impl Args {
    pub(super) async fn run(mut self, cx: &Context) -> Result<(), Failure> {
        self.group = self.group.or(cx.setting("group.id")?.filter(|group| !group.is_empty()));
        let writer = Writer::new(&cx.format, io::stdout().is_terminal());
        let writer = writer.map_err(|cause| Failure::new(format!("--format: {cause}")))?;
        let selection = self.topics.selection()?;
        let consumer = self.start(&cx.connect(&DEFAULTS).await?, &selection).await?;
        // Whatever reads a pipe may be writing to the terminal itself.
        let is_to_file = fstat(io::stdout()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
        let limit = Some(self.num).filter(|num| *num > 0);
        let printer = Printer {
            writer,
            is_json: cx.format == Format::Json,
            interrupt: Interrupt::listen()?,
            progress: if is_to_file { Progress::start("record", limit) } else { Progress::hidden() },
            records_left: limit.unwrap_or(u64::MAX),
            offset_min: match self.offset {
                Some(Range { from: Place::Offset(offset), .. }) if self.group.is_none() => offset,
                _ => Offset(0),
            },
            unusable: BTreeSet::new(),
        };
        let printed = printer.run(&consumer, &selection).await;
        match consumer.close().await {
            Err(error @ CommitError::Revoked { .. }) => output::warn(format_args!("{error}; records may repeat")),
            Err(error) => {
                _ = printed.map_err(Failure::report);
                return Err(error.into());
            }
            Ok(()) => {}
        }
        printed
    }

    async fn start(&self, client: &Client, selection: &Selection) -> Result<Consumer, Failure> {
        let (admin, mut builder) = (client.admin(), client.consumer());
        builder = match self.partitions.is_empty() {
            true => builder.subscribe(selection.items()),
            false => builder.assign(selection::partitions(&selection.topics(&admin).await?, &self.partitions)?),
        };
        if let Some(group) = &self.group {
            builder = builder.group(group);
        }
        if self.read_committed {
            builder = builder.isolation(Isolation::ReadCommitted);
        }
        let Some(Range { from, until }) = self.offset else { return Ok(builder.build()?) };
        if let Some(until) = until.and_then(position) {
            builder = builder.stop_at(until);
        }
        // The consumer could find these places itself, but would start over where a partition ends before an offset,
        // and would skip the first records of a topic that appears later.
        builder =
            builder.start_at(position(from).filter(|_| matches!(from, Place::Time(_))).unwrap_or(Position::Start));
        if !matches!(from, Place::Start | Place::Time(_)) {
            let topics = admin.list_topics().await?;
            let existing = topics.iter().filter(|topic| selection.contains(topic)).flat_map(selection::all_partitions);
            let wanted = existing.filter(|it| self.partitions.is_empty() || self.partitions.contains(&it.partition()));
            let bounds = Bounds::of(&admin, &wanted.collect::<Vec<_>>()).await?;
            builder = builder.start_each_at(from.locate(&admin, &bounds).await?.into_iter().map(|(partition, at)| {
                let nearest = bounds[&partition].nearest(at);
                (partition, Position::Offset(nearest))
            }));
        }
        Ok(builder.build()?)
    }
}

fn position(place: Place) -> Option<Position> {
    match place {
        Place::Start => Some(Position::Start),
        Place::End => Some(Position::End),
        Place::Offset(offset) => Some(Position::Offset(offset)),
        Place::Time(time) => Some(Position::Time(time)),
        Place::AfterStart(_) | Place::BeforeEnd(_) => None,
    }
}

struct Printer {
    writer: Writer,
    is_json: bool,
    interrupt: Interrupt,
    progress: Progress,
    records_left: u64,
    /// A partition that does not reach the offset to start at is followed in silence until it does.
    offset_min: Offset,
    /// The names and patterns that were reported as unknown or forbidden.
    unusable: BTreeSet<String>,
}

impl Printer {
    async fn run(mut self, consumer: &Consumer, selection: &Selection) -> Result<(), Failure> {
        let (mut chunks, mut resets) = (consumer.chunks(), 0);
        while self.records_left > 0 {
            match self.interrupt.unless(chunks.next()).await {
                None => break,
                Some(Some(Ok(chunk))) => self.print(chunk).await?,
                Some(Some(Err(error))) => self.report(error)?,
                Some(None) => {
                    let counters = consumer.counters();
                    let found_nothing = counters.records == 0 && selection.items().all(|it| self.unusable.contains(it));
                    return if found_nothing { Err(Failure::already_reported()) } else { Ok(()) };
                }
            }
            let now = consumer.counters().resets;
            if std::mem::replace(&mut resets, now) < now {
                let text = "a partition no longer holds the offset to read, and goes on by auto.offset.reset";
                self.notify(Sheet::default().field("error", "OFFSET_OUT_OF_RANGE").field("message", text), text);
            }
        }
        Ok(())
    }

    async fn print(&mut self, chunk: Chunk) -> Result<(), Failure> {
        let (mut bytes, mut done, mut count) = (Vec::new(), chunk.commit_handle(), 0);
        for record in chunk.iter().filter(|record| record.offset() >= self.offset_min) {
            write_record(&mut self.writer, &mut bytes, &record)?;
            count += 1;
            if count == self.records_left {
                done = record.commit_handle();
                break;
            }
        }
        // On a thread of its own, so that a signal is heard while the reader of a full pipe does nothing.
        let mut writing = tokio::task::spawn_blocking(move || output::write(&bytes));
        let written = match self.interrupt.unless(&mut writing).await {
            None => tokio::time::timeout(LAST_WRITE_WAIT_MAX, writing).await.ok(),
            written => written,
        };
        if let Some(written) = written {
            written.map_err(Failure::new)??;
            done.commit();
            self.records_left -= count;
            self.progress.add(count);
        }
        Ok(())
    }

    /// Tells of what the consumer outlives, and fails on what it does not.
    fn report(&mut self, error: ConsumeError) -> Result<(), Failure> {
        let of_topic = |topic: &str, code: &str| Sheet::default().field("topic", topic).field("error", code);
        let advice = if let ConsumeError::Unavailable { cause, .. } = &error { address_help(cause) } else { None };
        let text = advice.map_or_else(|| error.to_string(), |advice| format!("{error}; {advice}"));
        let other = |code: &str| Sheet::default().field("error", code).field("message", text.as_str());
        let notice = match &error {
            ConsumeError::UnknownTopic { item, .. } => of_topic(item, "UNKNOWN_TOPIC"),
            ConsumeError::TopicAuthorizationFailed { item, .. } => of_topic(item, "TOPIC_AUTHORIZATION_FAILED"),
            ConsumeError::TopicRecreated { topic, .. } => of_topic(topic, "TOPIC_RECREATED"),
            ConsumeError::Truncated { .. } => other("LOG_TRUNCATED"),
            ConsumeError::Unavailable { cause, .. } if cause.is_retriable() => other("UNAVAILABLE"),
            _ => return Err(Failure::new(error)),
        };
        self.notify(notice, &text);
        if let ConsumeError::UnknownTopic { item, .. } | ConsumeError::TopicAuthorizationFailed { item, .. } = error {
            self.unusable.insert(item);
        }
        Ok(())
    }

    fn notify(&self, json: Sheet, text: &str) {
        let mut line = Vec::new();
        output::push_json_line(&mut line, &json);
        self.progress.aside(|| if self.is_json { output::write_aside(&line) } else { output::warn(text) });
    }
}

fn write_record(writer: &mut Writer, bytes: &mut Vec<u8>, record: &Record) -> Result<(), Failure> {
    let fields = Fields {
        topic: record.topic(),
        partition: record.partition(),
        offset: record.offset().0,
        timestamp: record.timestamp(),
        key: record.key(),
        value: record.value(),
        headers: &record.headers().collect::<Vec<_>>(),
    };
    writer.write(bytes, &fields).map_err(|cause| {
        Failure::new(format!("cannot print offset {} of {}: {cause}", record.offset(), record.topic_partition()))
    })
}
