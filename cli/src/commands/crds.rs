pub(super) fn yaml() -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string_multiple(&rouse_api::crd::definitions())?)
}
