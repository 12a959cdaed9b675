//! What has been used of each limit on this node, as token buckets that may run into debt.
//!
//! **Invariant:** it holds at most [`ACCOUNTS_MAX`] accounts of one size, however many and however long the names are.

use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

pub(super) const ACCOUNTS_MAX: usize = 50_000;
/// An account that has rested may be used for this long's worth without a delay.
const BURST_SECONDS: f64 = 0.5;
/// Debt beyond so many of the longest delays is forgiven, so that an overload does not outlast its cause by much.
const DELAYS_OWED_MAX: f64 = 2.0;

/// A rate, and the account of those who share it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    account: u64,
    pub(super) per_second: f64,
}

struct Account {
    /// Negative while there is credit. It is not kept as time, so that a higher limit pays it off sooner.
    debt: f64,
    per_second: f64,
    charged: Instant,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// Its key is secret, so no client can choose an id that lands in another's account.
    hasher: RandomState,
    accounts: Mutex<HashMap<u64, Account>>,
}

impl Ledger {
    pub(super) fn limit(&self, name: impl Hash, per_second: f64) -> Limit {
        Limit { account: self.hasher.hash_one(name), per_second }
    }

    #[cfg(test)]
    pub(super) fn account_count(&self) -> usize {
        self.accounts.lock().len()
    }

    /// Charges `amount`, and gives the time until the account is out of debt, up to `delay_max`.
    pub(super) fn charge(&self, limit: Limit, amount: f64, delay_max: Duration, now: Instant) -> Duration {
        let Limit { account, per_second } = limit;
        let mut accounts = self.accounts.lock();
        if accounts.len() >= ACCOUNTS_MAX && !accounts.contains_key(&account) {
            forget_least_owing(&mut accounts, now);
        }
        let account = accounts.entry(account).or_insert(Account { debt: f64::MIN, per_second, charged: now });
        let debt = account.debt_at(now).max(-BURST_SECONDS * per_second) + amount;
        let debt = debt.min(DELAYS_OWED_MAX * delay_max.as_secs_f64() * per_second);
        *account = Account { debt, per_second, charged: account.charged.max(now) };
        Duration::try_from_secs_f64(debt / per_second).unwrap_or_default().min(delay_max)
    }

    /// The time until the account owes no more than one `delay_max`, up to half of another. A client has not been told of
    /// this wait, and would send its request again if it timed out.
    pub(super) fn arrears(&self, limit: Limit, delay_max: Duration, now: Instant) -> Duration {
        let debt = self.accounts.lock().get(&limit.account).map_or(0.0, |account| account.debt_at(now));
        let owed = Duration::try_from_secs_f64(debt / limit.per_second).unwrap_or_default();
        owed.saturating_sub(delay_max).min(delay_max / 2)
    }
}

impl Account {
    fn debt_at(&self, now: Instant) -> f64 {
        self.debt - now.saturating_duration_since(self.charged).as_secs_f64() * self.per_second
    }
}

/// Forgets half. To forget a rested account changes nothing, and a flood of new ids frees none who is deep in debt.
fn forget_least_owing(accounts: &mut HashMap<u64, Account>, now: Instant) {
    let mut owing: Vec<_> = accounts.iter().map(|(&name, it)| (it.debt_at(now) / it.per_second, name)).collect();
    let (least, ..) = owing.select_nth_unstable_by(accounts.len() / 2, |a, b| a.0.total_cmp(&b.0));
    for (_, name) in least {
        accounts.remove(name);
    }
}
