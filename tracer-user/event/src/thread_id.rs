//! A thread's id is 0 if the thread was in a container, and ended before it could be looked up.
//! In JSON that is `null`.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Pid;

pub fn serialize<S: Serializer>(tid: &Pid, serializer: S) -> Result<S::Ok, S::Error> {
    Some(tid).filter(|&&tid| tid != 0).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Pid, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use crate::Submit;

    #[test]
    fn an_unknown_thread_is_null_and_comes_back_unknown() {
        let json = serde_json::to_value(Submit::default()).unwrap();
        assert_eq!(json.get("tid"), Some(&serde_json::Value::Null));
        assert_eq!(
            serde_json::from_value::<Submit>(json).unwrap(),
            Submit::default()
        );
    }
}
