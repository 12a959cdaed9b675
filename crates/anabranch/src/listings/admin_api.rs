//! Lists the admin API's routes and fields, those of a link's file, and the metrics, as a running broker gives them.

use anabranch_broker::{Broker, Config};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::sources::child;
use super::{Listing, check};

async fn start() -> Broker {
    Broker::start(Config::temporary().unwrap()).await.unwrap()
}

/// The status and the body.
async fn ask(broker: &Broker, route: &str, body: &str) -> (u16, String) {
    let request = format!("{route} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let (mut stream, mut response) = (TcpStream::connect(broker.admin_addr()).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

async fn call(broker: &Broker, route: &str, body: &str) -> String {
    let (status, body) = ask(broker, route, body).await;
    assert!((200..300).contains(&status), "{route}: {status} {body}");
    body
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// One that may be left out has a question mark.
fn fields(schema: &Value) -> impl Iterator<Item = String> {
    entries(&schema["properties"]).map(move |(name, field)| {
        let is_required = items(&schema["required"]).any(|required| text(required) == name);
        format!("{name}{}: {}", if is_required { "" } else { "?" }, shape(field))
    })
}

fn shape(schema: &Value) -> String {
    let joined = |key: &str, between: &str, each: &dyn Fn(&Value) -> String| {
        schema[key].as_array().map(|all| all.iter().map(each).collect::<Vec<_>>().join(between))
    };
    let of_type = |name: &Value| match text(name) {
        "array" => format!("[{}]", shape(&schema["items"])),
        "object" if schema["properties"].is_object() => format!("{{{}}}", Vec::from_iter(fields(schema)).join(", ")),
        "object" if schema["additionalProperties"].is_object() => {
            format!("{{*: {}}}", shape(&schema["additionalProperties"]))
        }
        "" => "any".to_owned(),
        name => name.to_owned(),
    };
    let named = schema["$ref"].as_str().map(|path| path.trim_start_matches("#/components/schemas/").to_owned());
    named
        .or_else(|| joined("oneOf", " | ", &shape))
        .or_else(|| joined("anyOf", " | ", &shape))
        .or_else(|| joined("allOf", " & ", &shape))
        .or_else(|| joined("enum", " | ", &|word| word.to_string()))
        .or_else(|| joined("type", " | ", &of_type))
        .unwrap_or_else(|| of_type(&schema["type"]))
}

fn list_route(route: &str, operation: &Value, listing: &mut Listing) {
    let body = |message: &Value| -> String {
        entries(&message["content"]).map(|(_, content)| format!(" {}", shape(&content["schema"]))).collect()
    };
    for parameter in items(&operation["parameters"]) {
        let (place, name) = (text(&parameter["in"]), text(&parameter["name"]));
        let mark = if parameter["required"] == true { "" } else { "?" };
        listing.insert(format!("{route} {place} {name}{mark}: {}", shape(&parameter["schema"])));
    }
    listing.extend(operation.get("requestBody").map(|request| format!("{route} takes{}", body(request))));
    let responses = entries(&operation["responses"]);
    listing.extend(responses.map(|(status, response)| format!("{route} gives {status}{}", body(response))));
}

#[tokio::test]
async fn the_routes_and_fields_are_as_listed() {
    let document: Value = serde_json::from_str(&call(&start().await, "GET /openapi.json", "").await).unwrap();
    let mut listing = Listing::new();
    for (path, operations) in entries(&document["paths"]) {
        for (method, operation) in entries(operations) {
            list_route(&format!("{path} {}", method.to_uppercase()), operation, &mut listing);
        }
    }
    for (name, schema) in entries(&document["components"]["schemas"]) {
        if schema["properties"].is_object() {
            listing.extend(fields(schema).map(|field| format!("{name}.{field}")));
        } else {
            listing.insert(format!("{name} = {}", shape(schema)));
        }
    }
    check("admin-api.txt", &listing);
}

#[tokio::test]
async fn the_metrics_are_as_listed() {
    // Some are there only while a link is.
    let (broker, source) = tokio::join!(start(), start());
    let link = format!("name: dr\nclient_options: {{bootstrap_servers: '{}'}}\n", source.kafka_addr());
    call(&broker, "POST /v1/shadow-links", &json!({"config": link}).to_string()).await;
    let page = call(&broker, "GET /metrics", "").await;
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    check("metrics.txt", &families.map(String::from).collect());
}

/// A text in the place of a mapping is refused with the names of its fields.
#[tokio::test]
async fn the_fields_of_a_links_file_are_as_listed() {
    let broker = start().await;
    let (mut listing, mut paths) = (Listing::new(), vec![Vec::<String>::new()]);
    while let Some(path) = paths.pop() {
        let mut file = json!({"name": "dr", "client_options": {"bootstrap_servers": broker.kafka_addr().to_string()}});
        *path.iter().fold(&mut file, |above, name| &mut above[name.as_str()]) = json!("text");
        // There is no such link, so a file that is taken goes no further.
        let body = json!({"config": format!("{file:#}")}).to_string();
        let (_, refusal) = ask(&broker, "PUT /v1/shadow-links/dr", &body).await;
        let refusal: Value = serde_json::from_str(&refusal).unwrap();
        let message = text(&refusal["message"]);
        match message.split_once("a mapping, with the fields ") {
            Some((_, names)) => paths.extend(names.split(", ").map(|name| child(&path, &name))),
            None => listing.extend((!message.contains("is not supported")).then(|| path.join("."))),
        }
    }
    assert!(listing.contains("client_options.bootstrap_servers"), "{listing:?}");
    check("link-file.txt", &listing);
}
