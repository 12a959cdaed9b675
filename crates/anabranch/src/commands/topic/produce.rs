//! `anabranch topic produce`: writes the records of standard input.
//!
//! **Invariant:** it succeeds only if every record of the input was acknowledged. Otherwise it says which were not.

use std::collections::VecDeque;
use std::io::{self, BufReader, IsTerminal, Read};
use std::ops::RangeInclusive;

use anabranch_client::Header;
use anabranch_client::producer::{Delivery, DeliveryCause, DeliveryError, Producer, Receipt, Record, SendError};
use tokio::sync::mpsc;

use crate::context::{Context, Format};
use crate::failure::{Failure, address_help};
use crate::output::{self, Progress, counted};
use crate::records::{Fields, InputRecord, Reader, Syntax, Writer};
use crate::signals::Interrupt;

const READ_BYTES: usize = 64 << 10;
const READS_QUEUED_MAX: usize = 2;
const UNACKNOWLEDGED_MAX: usize = 1 << 20;
const FAILED_RUNS_NAMED_MAX: usize = 20;

#[derive(clap::Args)]
#[command(after_help = r#"--format describes the input:
  text    each line is a value
  json    each line is {"key":…,"value":…,"headers":[…]}, as `topic consume` prints it
  a format string, with the escapes of `topic consume --help`; '%v' takes all input as one value

Examples:
  echo hello | anabranch topic produce greetings
  anabranch topic produce users --format '%k:%v\n' < users.txt
  anabranch topic produce blobs --format '%v{base64}\n' -H source=import < blobs.txt
  anabranch topic consume orders -o :end -f json | anabranch topic produce copy -f json"#)]
pub(crate) struct Args {
    /// The topic
    topic: String,
    /// The key of records that have none in the input
    #[arg(short, long)]
    key: Option<String>,
    /// A header for every record; may be repeated
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = header)]
    header: Vec<Header>,
    /// Write to this partition, whatever the input says; -1 chooses by key
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..))]
    partition: Option<i32>,
    /// Write empty values as null, which deletes their keys from a compacted topic
    #[arg(short = 'Z', long)]
    tombstone: bool,
    /// How batches are compressed [default: none]
    #[arg(short = 'z', long, value_name = "CODEC", value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression: Option<String>,
    /// Who must have a record before it counts as written [default: all]
    #[arg(long, allow_negative_numbers = true, value_parser = ["all", "-1", "1", "0"])]
    acks: Option<String>,
    /// Print where each record went: text, json, or a format string of %t %p %o %d %i
    #[arg(short, long, value_name = "FORMAT", value_parser = Format::parse)]
    output_format: Option<Format>,
}

/// kcat parts the two with `=`, and rpk with `:`.
fn header(text: &str) -> Result<Header, &'static str> {
    let (key, value) = text.split_once(['=', ':']).ok_or("expected KEY=VALUE")?;
    Ok(Header::new(key.to_owned(), value.to_owned()))
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let syntax = Syntax::new(&cx.format).map_err(|cause| Failure::new(format!("--format: {cause}")))?;
        let receipts = self.output_format.as_ref().map(Writer::for_receipts).transpose();
        let receipts = receipts.map_err(|cause| Failure::new(format!("--output-format: {cause}")))?;
        let mut builder = cx.connect(&[]).await?.producer();
        for (key, value) in [("compression.type", &self.compression), ("acks", &self.acks)] {
            builder = value.iter().try_fold(builder, |builder, value| builder.set(key, value))?;
        }
        let (producer, mut interrupt) = (builder.build()?, Interrupt::listen()?);

        let is_typed = io::stdin().is_terminal();
        if is_typed {
            output::note("Type one record a line, and Ctrl-D to finish.");
        }
        let progress =
            if is_typed || receipts.is_some() { Progress::hidden() } else { Progress::start("record", None) };
        let mut ledger = Ledger::new(&self.topic, syntax.unit(), receipts, progress);
        let sent = self.send_all(read_stdin(syntax), &producer, &mut ledger, &mut interrupt).await;
        // Its error is that of a record, which the ledger finds with its line.
        _ = producer.flush().await;
        while !ledger.pending.is_empty() {
            ledger.settle_next().await;
        }
        ledger.close(sent.err().filter(|_| !(is_typed && interrupt.has_come())))
    }

    /// Stops at the first line that cannot be read or sent, or once a record has failed.
    async fn send_all(
        &self,
        mut input: mpsc::Receiver<Vec<Item>>,
        producer: &Producer,
        ledger: &mut Ledger<'_>,
        interrupt: &mut Interrupt,
    ) -> Result<(), String> {
        const INTERRUPTED: &str = "interrupted";
        let unit = ledger.unit;
        while ledger.first_failure.is_none() {
            let next = async {
                tokio::select! {
                    biased;
                    () = ledger.settle_next(), if !ledger.pending.is_empty() => Vec::new(),
                    items = input.recv(), if ledger.pending.len() < UNACKNOWLEDGED_MAX => {
                        items.unwrap_or_else(|| vec![(0, Err("the reader has stopped".to_owned()))])
                    }
                }
            };
            for (position, item) in interrupt.unless(next).await.ok_or(INTERRUPTED)? {
                let item = item.map_err(|cause| format!("cannot read {unit} {position}: {cause}"))?;
                let Some(record) = item else {
                    ledger.has_whole_input = true;
                    return Ok(());
                };
                let sent = interrupt.unless(producer.send(self.complete(record))).await.ok_or(INTERRUPTED)?;
                if let Err(
                    SendError::TopicUnavailable { cause, .. } | SendError::TimedOut { last_error: Some(cause), .. },
                ) = &sent
                {
                    ledger.advice = ledger.advice.or(address_help(cause));
                }
                ledger.add(position, sent.map_err(|error| format!("{unit} {position}: {error}"))?);
            }
        }
        Ok(())
    }

    /// Adds what the flags say.
    fn complete(&self, input: InputRecord) -> Record<'_, Option<Vec<u8>>, Option<Vec<u8>>> {
        let key = input.key.or_else(|| self.key.clone().map(String::into_bytes));
        let value = input.value.filter(|value| !(self.tombstone && value.is_empty()));
        let record = Record::to(&*self.topic).key(key).value(value);
        let record = record.headers(input.headers).headers(self.header.iter().cloned());
        let record =
            self.partition.or(input.partition).filter(|at| *at != -1).into_iter().fold(record, Record::partition);
        input.timestamp.into_iter().fold(record, Record::timestamp)
    }
}

/// A line's number and what it held. The end of the input is `Ok(None)`.
type Item = (u64, Result<Option<InputRecord>, String>);

/// Standard input, which hands over the records parsed so far before it waits for more.
struct Feed {
    parsed: Vec<Item>,
    sender: mpsc::Sender<Vec<Item>>,
}

impl Feed {
    fn hand_over(&mut self) -> io::Result<()> {
        self.sender.blocking_send(std::mem::take(&mut self.parsed)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Read for Feed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.hand_over()?;
        io::stdin().read(buffer)
    }
}

fn read_stdin(syntax: Syntax) -> mpsc::Receiver<Vec<Item>> {
    let (sender, receiver) = mpsc::channel(READS_QUEUED_MAX);
    tokio::task::spawn_blocking(move || {
        let mut reader = Reader::new(BufReader::with_capacity(READ_BYTES, Feed { parsed: Vec::new(), sender }), syntax);
        loop {
            let item = (reader.next(), reader.position);
            let (feed, is_last) = (reader.source().get_mut(), !matches!(item.0, Ok(Some(_))));
            feed.parsed.push((item.1, item.0));
            if is_last {
                return feed.hand_over();
            }
        }
    });
    receiver
}

/// What became of each line that was sent.
struct Ledger<'a> {
    topic: &'a str,
    unit: &'static str,
    pending: VecDeque<(u64, Delivery)>,
    last_sent: u64,
    has_whole_input: bool,
    delivered: u64,
    failed: u64,
    failed_runs: Vec<RangeInclusive<u64>>,
    first_failure: Option<String>,
    advice: Option<&'static str>,
    receipts: Option<Writer>,
    /// Records go on being written when their receipts cannot be.
    receipts_failure: Option<Failure>,
    progress: Progress,
}

impl<'a> Ledger<'a> {
    fn new(topic: &'a str, unit: &'static str, receipts: Option<Writer>, progress: Progress) -> Self {
        Self {
            topic,
            unit,
            pending: VecDeque::new(),
            last_sent: 0,
            has_whole_input: false,
            delivered: 0,
            failed: 0,
            failed_runs: Vec::new(),
            first_failure: None,
            advice: None,
            receipts,
            receipts_failure: None,
            progress,
        }
    }

    fn add(&mut self, position: u64, delivery: Delivery) {
        self.last_sent = position;
        self.pending.push_back((position, delivery));
    }

    /// Waits for the oldest record, then takes in every outcome that is known by now, in order. It is cancel-safe.
    async fn settle_next(&mut self) {
        if let Some((_, oldest)) = self.pending.front_mut() {
            _ = oldest.await;
        }
        let (mut bytes, before) = (Vec::new(), self.delivered);
        while let Some((position, outcome)) = self.pending.front().and_then(|(at, it)| Some((*at, it.outcome()?))) {
            self.pending.pop_front();
            match outcome {
                Ok(receipt) => self.note_receipt(&mut bytes, receipt),
                Err(error) => self.note_failure(position, &error),
            }
        }
        self.progress.add(self.delivered - before);
        if let Err(failure) = output::write(&bytes) {
            (self.receipts, self.receipts_failure) = (None, Some(failure));
        }
    }

    fn note_receipt(&mut self, bytes: &mut Vec<u8>, receipt: Receipt) {
        self.delivered += 1;
        let (partition, timestamp) = (receipt.partition(), receipt.timestamp());
        let offset = receipt.offset().map_or(-1, |offset| offset.0);
        let fields = Fields { topic: self.topic, partition, offset, timestamp, ..Fields::default() };
        if let Some(Err(cause)) = self.receipts.as_mut().map(|writer| writer.write(bytes, &fields)) {
            (self.receipts, self.receipts_failure) = (None, Some(Failure::new(format!("--output-format: {cause}"))));
        }
    }

    fn note_failure(&mut self, position: u64, error: &DeliveryError) {
        self.failed += 1;
        self.first_failure.get_or_insert_with(|| format!("{} {position}: {error}", self.unit));
        if let DeliveryCause::Request(cause) | DeliveryCause::TimedOut { last_error: Some(cause), .. } = error.cause() {
            self.advice = self.advice.or(address_help(cause));
        }
        let has_room = self.failed_runs.len() <= FAILED_RUNS_NAMED_MAX;
        match self.failed_runs.last_mut() {
            Some(run) if run.end() + 1 == position => *run = *run.start()..=position,
            _ if has_room => self.failed_runs.push(position..=position),
            _ => {}
        }
    }

    /// `stop` is why sending ended early, if it did for another reason than a failed record.
    fn close(self, stop: Option<String>) -> Result<(), Failure> {
        drop(self.progress);
        let (unit, produced) = (self.unit, counted(self.delivered, "record"));
        let causes: Vec<_> = self.first_failure.into_iter().chain(stop).collect();
        if causes.is_empty() {
            output::note(format_args!("Produced {produced} to {}.", self.topic));
            return self.receipts_failure.map_or(Ok(()), Err);
        }
        let mut account = format!("produced {produced}");
        if self.failed > 0 {
            let runs = self.failed_runs.iter().enumerate().map(|(index, run)| match (run.start(), run.end()) {
                _ if index == FAILED_RUNS_NAMED_MAX => "and more".to_owned(),
                (first, last) if first == last => first.to_string(),
                (first, last) => format!("{first}-{last}"),
            });
            let runs = runs.collect::<Vec<_>>().join(", ");
            account += &format!("; {} went unacknowledged: {runs}", counted(self.failed, unit));
        }
        if !self.has_whole_input {
            account += &format!("; nothing from {unit} {} on was sent", self.last_sent + 1);
        }
        if let Some(advice) = self.advice {
            account += &format!("; {advice}");
        }
        Err(Failure::new(causes.join("; ")).help(account))
    }
}
