//! TLS and mutual TLS: whom the client trusts, and who it is.

use anabranch_client::{Client, ErrorCode, RequestError, Tls};

use crate::secured::{Secured, refusal};

#[tokio::test]
async fn only_a_broker_with_a_trusted_certificate_is_used() {
    let secured = Secured::find();
    secured.round_trip(secured.builder("TLS").tls(secured.tls())).await;
    for verifies_name in [true, false] {
        let tls = Tls::new().ca_file(secured.file("stranger.crt")).verify_host_name(verifies_name);
        let error = refusal(secured.builder("TLS").tls(tls)).await;
        assert!(matches!(&error, RequestError::Tls { cause, .. } if cause.contains("UnknownIssuer")), "{error}");
    }
}

#[tokio::test]
async fn the_certificate_must_name_the_host_unless_that_check_is_off() {
    let secured = Secured::find();
    let builder = Client::builder().bootstrap(&secured.address("TLS").replace("127.0.0.1", "localhost"));
    let error = refusal(builder.clone().tls(secured.tls())).await;
    assert!(matches!(&error, RequestError::Tls { cause, .. } if cause.contains("localhost")), "{error}");
    secured.round_trip(builder.tls(secured.tls().verify_host_name(false))).await;
}

#[tokio::test]
async fn a_client_certificate_names_the_user() {
    let secured = Secured::find();
    let [certificate, key] = ["crt", "key"].map(|end| secured.file(&format!("{}.{end}", secured.user())));
    let builder = secured.builder("MUTUAL").tls(secured.tls().identity_files(&certificate, &key));
    secured.round_trip(builder.clone()).await;
    let forbidden = secured.cluster.topic(1).await;
    let error = builder.connect().await.unwrap().admin().describe_topic(&forbidden).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));

    let files = [("ssl.ca.pem", secured.file("ca.crt")), ("ssl.certificate.pem", certificate), ("ssl.key.pem", key)];
    let builder = files.iter().fold(secured.builder("MUTUAL"), |builder, (key, file)| {
        builder.set(key, &std::fs::read_to_string(file).unwrap()).unwrap()
    });
    secured.round_trip(builder.set("security.protocol", "SSL").unwrap()).await;
}

#[tokio::test]
async fn a_missing_or_untrusted_client_certificate_is_blamed() {
    let secured = Secured::find();
    let stranger = secured.tls().identity_files(secured.file("stranger.crt"), secured.file("stranger.key"));
    for tls in [secured.tls(), stranger] {
        let error = refusal(secured.builder("MUTUAL").tls(tls)).await.to_string();
        assert!(error.contains("client certificate"), "{error}");
    }
    let mismatched = secured.tls().identity_files(secured.file("stranger.crt"), secured.file("ca.key"));
    let error = secured.builder("MUTUAL").tls(mismatched).build().await.unwrap_err().to_string();
    assert!(error.contains("the client certificate and key cannot be used together"), "{error}");
}

#[tokio::test]
async fn tls_on_one_side_only_is_explained() {
    let secured = Secured::find();
    for builder in [secured.builder("TLS"), secured.builder("PLAINTEXT").tls(secured.tls())] {
        let error = refusal(builder).await.to_string();
        assert!(error.contains("it speaks TLS") || error.contains("does that port speak TLS?"), "{error}");
    }
}
