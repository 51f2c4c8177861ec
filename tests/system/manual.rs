use rouse_testkit::cluster::in_checkout;

use crate::support::*;

#[tokio::test]
async fn every_guarantee_names_a_test_that_exists() -> Result<()> {
    let page = std::fs::read_to_string(in_checkout("docs/guarantees.md"))?;
    let names: Vec<_> =
        page.lines().filter_map(|row| Some(row.strip_suffix("` |")?.rsplit_once('`')?.1)).collect();
    assert!(names.len() > 15, "{names:?}");
    for name in names {
        let mut grep = Command::new("grep");
        output_of(grep.args(["-rq", &format!("fn {name}(")]).args(["tests", "interceptor"].map(in_checkout)))
            .await?;
    }
    Ok(())
}
