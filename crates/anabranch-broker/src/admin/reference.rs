//! Keeps the tables of `docs/admin-api.md` in step with the OpenAPI document, so that no route or field changes unseen.

use std::collections::BTreeMap;

use serde_json::Value;

#[test]
fn the_docs_list_every_route_and_field() {
    let document = serde_json::to_value(super::router::document()).unwrap();
    let mut routes = String::from("| Route | Query | Body | Answer |\n|---|---|---|---|\n");
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let query = Vec::from_iter(parameters.filter(|it| it["in"] == "query").map(|it| code(&it["name"])));
            let responses = entries(&operation["responses"]).into_iter().filter(|(status, _)| *status != "default");
            let answers = Vec::from_iter(responses.map(|(status, it)| format!("{status} {}", content(it))));
            let (method, query, body) = (method.to_uppercase(), query.join(", "), content(&operation["requestBody"]));
            routes += &format!("| `{method} {path}` | {query} | {body} | {} |\n", answers.join(", ").trim_end());
        }
    }
    let mut objects = String::from("| Name | Content |\n|---|---|\n");
    for (name, schema) in entries(&document["components"]["schemas"]) {
        objects += &format!("| {name} | {} |\n", shape(schema));
    }
    crate::docs::check_tables("admin-api.md", &[("<!-- routes -->\n", routes), ("<!-- objects -->\n", objects)]);
}

#[test]
fn every_response_has_the_description_that_openapi_requires() {
    let document = serde_json::to_value(super::router::document()).unwrap();
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            for (status, response) in entries(&operation["responses"]) {
                assert!(response["description"].is_string(), "{status} of {method} {path}");
            }
        }
    }
}

/// Empty for what is no object.
fn entries(object: &Value) -> BTreeMap<&str, &Value> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value)).collect()
}

fn code(name: &Value) -> String {
    format!("`{}`", name.as_str().unwrap())
}

fn content(message: &Value) -> String {
    entries(&message["content"]).into_values().map(|media| shape(&media["schema"])).collect()
}

fn shape(schema: &Value) -> String {
    let list = |key: &str, item: fn(&Value) -> String, separator: &str| {
        schema[key].as_array().map(|items| Vec::from_iter(items.iter().map(item)).join(separator))
    };
    if let Some(path) = schema["$ref"].as_str() {
        return path.rsplit('/').next().unwrap().to_owned();
    }
    let combined = list("allOf", shape, ", ").or(list("oneOf", shape, " or ")).or(list("enum", code, " or "));
    let fields = entries(&schema["properties"]).into_iter().map(|(name, it)| format!("`{name}` {}", shape(it)));
    let fields = Some(Vec::from_iter(fields).join(", ")).filter(|fields| !fields.is_empty());
    let kind = |kind: &Value| match kind.as_str().unwrap() {
        "array" => format!("list of {}", shape(&schema["items"])),
        other => other.to_owned(),
    };
    combined.or(fields).unwrap_or_else(|| match &schema["type"] {
        Value::Array(kinds) => Vec::from_iter(kinds.iter().map(kind)).join(" or "),
        one => kind(one),
    })
}
