//! Files as people save them.

use geo_bridge::read::{self, Columns, shapes::Kind};

use crate::*;

/// The good rows, and the line and cause of each bad one.
type Loaded = (Vec<NewFeature>, Vec<(u64, String)>);

fn load(file: impl AsRef<[u8]>, columns: &Columns) -> Result<Loaded, String> {
    let mut good = Vec::new();
    let mut bad = Vec::new();
    let mut sink = |line, new_feature: geo_bridge::Result<NewFeature>| {
        match new_feature {
            Ok(new_feature) => good.push(new_feature),
            Err(error) => bad.push((line, error.message)),
        }
        Ok(())
    };
    read::features(std::io::Cursor::new(file), None, columns, &mut sink, &drop).map_err(|error| error.message)?;
    Ok((good, bad))
}

fn point(id: &str, coordinates: &str) -> String {
    format!(
        r#"{{"type":"Feature","id":"{id}","geometry":{{"type":"Point","coordinates":{coordinates}}},"properties":{{"name":"Zoë"}}}}"#
    )
}

fn collection(features: &[String]) -> String {
    format!("{{\"type\": \"FeatureCollection\",\n\"features\": [\n{}\n]}}\n", features.join(",\n"))
}

#[test]
fn every_spelling_of_a_file_gives_the_same_features() {
    let clean = "id,lon,lat,name\na,-1.5,2,Zoë\nb,3,-4.25,Zoë\n";
    let features = [point("a", "[-1.5, 2]"), point("b", "[3, -4.25, 10]")];
    let texts = [
        clean.to_owned(),
        clean.trim().replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(',', "\t"),
        clean.replace(',', " | "),
        clean.replace(',', ";").replace('.', ","),
        format!("\u{feff}{clean}"),
        format!("sep=,\nStops, by longitude and latitude\n\n{}", clean.replace('\n', "\n,,,\n\n")),
        format!("Positions (lat, lon)\nExported 2026-03-25\n{clean}"),
        format!("Positions (lat, lon)\n{}", clean.replace(',', ";")),
        clean.replace("id,lon,lat", "ID,Longitude (deg), LAT "),
        clean.replace("lon,lat", "\"stop_lon\",\"stop_lat\""),
        "Y,X,name,id\n2,-1.5,Zoë,a\n-4.25,3,Zoë,b\n".to_owned(),
        collection(&features),
        format!("\u{feff}{}", collection(&features).replace('\n', "")),
        format!("[{}]", features.join(",")),
        features.join("\r\n\r\n"),
        features.iter().map(|feature| format!("\x1e{feature}\n")).collect(),
    ];
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected =
        [("a", -1.5, 2.0), ("b", 3.0, -4.25)].map(|(id, lon, lat)| new_feature(id, lon, lat, json!({ "name": "Zoë" })));
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            load(&file, &Columns::default()),
            Ok((expected.to_vec(), Vec::new())),
            "{}",
            String::from_utf8_lossy(&file)
        );
    }
}

#[test]
fn the_coordinates_come_from_the_columns_that_a_person_would_take() {
    for file in [
        "gps_lat,gps_lon,lat_err,lon_err\n2,1,0.5,0.5",
        "pickup_lon,pickup_lat,long_haul\n1,2,0",
        "lat_error,x,y\n5,1,2",
        "lon_deg,lat_deg,home_lon,home_lat\n1,2,3,4",
        "lon_start,lat_start\n1,2",
        "name,lon,lat,active\nLong Beach,1,2,Y",
    ] {
        let (good, bad) = load(file, &Columns::default()).unwrap();
        assert_eq!(
            (good.iter().map(|new_feature| new_feature.point).collect(), bad),
            (vec![Point { lon: 1.0, lat: 2.0 }], vec![])
        );
    }
}

#[test]
fn a_quote_that_is_never_closed_takes_no_row_in_silence() {
    let file = "id,lon,lat,note\na,1,2,\"6 inch\nb,3,4,x\nc,5,6,y\n";
    assert_bad(file, 0, &[(2, "takes in 2 of the rows")]);
    assert_bad(&format!("{file}d,7,8,2 by 4\"\ne,9,9,z").replace(',', "\t"), 1, &[(2, "takes in 3 of the rows")]);
}

fn assert_bad(file: &str, good: usize, expected: &[(u64, &str)]) {
    let (new_features, bad) = load(file, &Columns::default()).unwrap();
    let is_named =
        |((line, cause), (right, part)): (&(u64, String), &(u64, &str))| line == right && cause.contains(part);
    assert!(
        new_features.len() == good && bad.len() == expected.len() && bad.iter().zip(expected).all(is_named),
        "{bad:?}"
    );
}

#[test]
fn a_bad_row_is_reported_with_its_line_and_cause() {
    let csv = "lon,lat,note\n30.6,-96.3\n\n1,2,\"two\nlines\"\n200,100\nNaN,1\n550000,4180000\neast,1\n1,\n1,2,3,4\n";
    let causes = [
        (2, "swapped"),
        (6, "longitude out of range"),
        (7, "not finite"),
        (8, "projected"),
        (9, "`lon`"),
        (10, "`lat` is empty"),
        (11, "4 fields"),
    ];
    for newline in ["\n", "\r\n"] {
        assert_bad(&csv.replace('\n', newline), 1, &causes);
        assert_bad(&csv.trim().replace('\n', newline), 1, &causes);
    }
    assert_bad("name,lon,lat,active\nLong Beach,,,Y\nOslo,10,59,N\n", 1, &[(2, "`lon` is empty")]);
    let line = point("c", "[[0,0],[1,1]]").replace("Point", "LineString");
    let features =
        [point("a", "[30.6, -96.3]"), point("b", "[1, 2]"), line, point("d", "[1e999, 0]"), point("e", "[\"1\", 2]")];
    assert_bad(
        &collection(&features),
        1,
        &[(3, "swapped"), (5, "LineString"), (6, "not finite"), (7, "[longitude, latitude]")],
    );
    assert_bad(
        &[point("a", "[1, 2]"), "{\"type\": ".into(), point("b", "[1, 2]")].join("\n"),
        2,
        &[(2, "not valid GeoJSON")],
    );
    assert_bad(
        &format!("id,lon,lat,note\n{},1,2\na,1,2,{}\n", "x".repeat(513), "x".repeat(30_000)),
        0,
        &[(2, "512"), (3, "30000")],
    );
}

#[test]
fn a_fault_of_the_whole_file_is_named() {
    let crs = r#"{"crs": {"type": "name", "properties": {"name": "EPSG:3857"}}, "#;
    for (file, cause) in [
        (String::new(), "empty"),
        ("a,b\n1,2\n".to_owned(), "--lon and --lat"),
        ("start_lon,end_lon,lat\n1,2,3\n".to_owned(), "both \"start_lon\" and \"end_lon\""),
        (collection(&[point("a", "[1, 2]")]).replacen('{', crs, 1), "EPSG:3857"),
        (point("a", &"[".repeat(100_000)), "nested"),
        (format!("lon,lat\n1,\"{}", "x".repeat(17 << 20)), "line 2: a row or feature is too large"),
        (point(&"x".repeat(17 << 20), "[1, 2]"), "too large"),
    ] {
        let error = load(&file, &Columns::default()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let columns = Columns { time: Some("when".into()), ..Columns::default() };
    assert!(load("lon,lat\n1,2\n", &columns).unwrap_err().contains("no column `when`"));
}

#[test]
fn a_file_of_polygons_gives_a_named_shape_each_or_its_first_fault() {
    let shape = |ring: Value| json!({ "type": "Feature", "properties": { "NAME": "yard" }, "geometry": polygon(json!([ring]))["polygons"] });
    let shapes =
        read::shapes::read(collection(&[shape(square(0.0, 1.0)).to_string()]).as_bytes(), Kind::Polygons, None)
            .unwrap();
    assert_eq!(shapes.iter().map(|shape| shape.name.as_deref()).collect::<Vec<_>>(), [Some("yard")]);
    for (bad, cause) in [
        (shape(json!([[0, 0], [1, 0], [1, 1], [0, 1]])).to_string(), "end where it began"),
        (shape(json!(vec![[0, 0]; 100_001])).to_string(), "100000"),
        (point("a", "[1, 2]"), "\"Point\" is not supported"),
    ] {
        let error = read::shapes::read(
            collection(&[shape(square(0.0, 1.0)).to_string(), bad]).as_bytes(),
            Kind::Polygons,
            None,
        )
        .err()
        .unwrap()
        .message;
        assert!(error.starts_with("line 4") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_s_own_dates_say_whether_the_day_or_the_month_comes_first() {
    let times = |dates: &str, date_order| {
        let file: String = dates.split(' ').map(|date| format!("1,2,{date}\n")).collect();
        let columns = Columns { time: Some("day".into()), date_order, ..Columns::default() };
        let (good, bad) = load(format!("lon,lat,day\n{file}"), &columns).unwrap();
        (good.iter().map(|new_feature| new_feature.time).collect::<Vec<_>>(), bad)
    };
    let clean = times("2026-04-03 2026-04-25", None);
    assert_eq!(
        [times("03/04/2026 25/04/2026", None), times("4/3/2026 4/25/2026", None)],
        [clean.clone(), clean.clone()]
    );
    assert_eq!(times("03/04/2026 2026-04-25", Some(read::time::DateOrder::Dmy)), clean);
    for undecided in ["03/04/2026 2026-04-25", "03/04/2026 25/04/2026 04/25/2026"] {
        assert!(matches!(&times(undecided, None).1[..], [(2, cause)] if cause.contains("--date-order")));
    }
}
