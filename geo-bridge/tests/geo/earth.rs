//! Queries are right everywhere on earth.

use fastrand::Rng;
use geo_bridge::earth::{DISTANCE_MAX, Edges};

use crate::*;

#[test]
fn a_box_or_polygon_may_cross_180_degrees() {
    story(async |world| {
        for (id, lon) in [("176 E", 176.0), ("180", 180.0), ("179 W", -179.0), ("176 W", -176.0), ("0", 0.0)] {
            world.put(id, lon, 5.0).await;
        }
        let ring = json!([[170, 0], [182, 0], [182, 10], [170, 10], [170, 0]]);
        for across in [json!({ "bbox": [170, 0, -178, 10] }), polygon(json!([ring]))] {
            assert_eq!(world.inside(across).await, ["176 E", "179 W", "180"]);
        }
        let band = json!([[-180, 0], [180, 0], [180, 10], [-180, 10], [-180, 0]]);
        assert_eq!(world.inside(polygon(json!([band]))).await.len(), 5);
    });
}

#[test]
fn a_ring_that_is_cut_at_180_degrees_is_not_turned_inside_out() {
    let notched = [[-180, -60], [180, -60], [180, 10], [150, 10], [150, 20], [180, 20], [180, 80], [-180, 80]];
    let stepping = [[140, 10], [180, 10], [-180, 10], [-170, 10], [-170, 20], [-180, 20], [180, 20], [140, 20]];
    for (corners, expected) in [(notched, [true, false, false]), (stepping, [false, true, false])] {
        for (start, is_reversed) in (0..corners.len()).flat_map(|start| [(start, false), (start, true)]) {
            let mut ring: Vec<_> = corners.iter().cycle().skip(start).take(corners.len() + 1).collect();
            if is_reversed {
                ring.reverse();
            }
            let holds = |(lon, lat)| area(polygon(json!([ring]))).contains(Point { lon, lat });
            assert_eq!([(0.0, 15.0), (160.0, 15.0), (0.0, 85.0)].map(holds), expected, "{ring:?}");
        }
    }
}

#[test]
fn a_circle_on_the_pole_finds_a_feature_at_any_longitude() {
    story(async |world| {
        for lon in (-180..=180).step_by(20) {
            world.put(&format!("near {lon}"), lon.into(), -89.98).await;
            world.put(&format!("far {lon}"), lon.into(), -89.9).await;
        }
        let cap = json!([[0, -89.95], [120, -89.95], [360, -89.95], [360, -90], [0, -90], [0, -89.95]]);
        for around in
            [json!({ "circle": [0, -90, 10_000] }), json!({ "circle": [77, -89.99, 5000] }), polygon(json!([cap]))]
        {
            let found = world.inside(around).await;
            assert!(found.len() == 19 && found.iter().all(|id| id.starts_with("near")), "{found:?}");
        }
    });
}

#[test]
fn a_ring_may_touch_itself_or_wind_either_way() {
    let touching = [[0, 0], [2, 0], [1, 2], [3, 2], [2, 0], [4, 0], [4, 4], [0, 4], [0, 0]];
    for ring in [touching.to_vec(), touching.into_iter().rev().collect()] {
        let holds = |lon, lat| area(polygon(json!([ring]))).contains(Point { lon, lat });
        assert_eq!([holds(2.0, 3.0), holds(0.0, 1.0), holds(2.0, 1.5), holds(5.0, 1.0)], [true, true, false, false]);
    }
}

/// Often on or near a pole or 180 degrees.
fn anywhere(rng: &mut Rng) -> Point {
    let mut within = |limit: f64| match rng.u8(..10) {
        0 => limit,
        1..4 => limit - rng.f64().powi(4) * 5.0,
        _ => limit * rng.f64(),
    } * if rng.bool() { 1.0 } else { -1.0 };
    Point { lon: within(180.0), lat: within(90.0) }
}

/// By the angle between two vectors, which is not how the product does it.
fn metres(one: Point, other: Point) -> f64 {
    let vector = |Point { lon, lat }| {
        let (lon_sine, lon_cosine) = lon.to_radians().sin_cos();
        let (sine, cosine) = lat.to_radians().sin_cos();
        [cosine * lon_cosine, cosine * lon_sine, sine]
    };
    let length =
        |sign: f64| vector(one).iter().zip(vector(other)).map(|(a, b)| (a + sign * b).powi(2)).sum::<f64>().sqrt();
    2.0 * length(-1.0).atan2(length(1.0)) / std::f64::consts::PI * DISTANCE_MAX
}

#[test]
fn queries_give_what_brute_force_gives() {
    story(async |world| {
        let mut rng = Rng::with_seed(1);
        let points: Vec<Point> = (0..300).map(|_| anywhere(&mut rng)).collect();
        for (id, point) in points.iter().enumerate() {
            world
                .layer
                .put(&new_feature(&id.to_string(), point.lon, point.lat, json!({ "odd": id % 2 })), None, None)
                .await
                .unwrap();
        }
        let ids = |holds: &dyn Fn(Point) -> bool| -> BTreeSet<String> {
            (0..points.len()).filter(|&id| holds(points[id])).map(|id| id.to_string()).collect()
        };
        let all = Filter::default();
        let odd = Filter::new(Some(json!({ "odd": 1 }))).unwrap();
        for _ in 0..fabriq_sim::sized(40, 400) {
            let centre = anywhere(&mut rng);
            let corner = anywhere(&mut rng);
            let mut last = BTreeSet::new();
            let mut radii = [1e3, 1e5, 3e6, 2.1e7].map(|most| most * rng.f64()).to_vec();
            radii.push(1e9);
            radii.sort_by(f64::total_cmp);
            for radius in radii {
                let found = world.query(&Area::circle(centre, radius).unwrap(), &all).await;
                assert_eq!(found, ids(&|point| metres(centre, point) <= radius), "{centre:?} {radius}");
                assert!(found.is_superset(&last));
                last = found;
            }
            assert_eq!(last.len(), points.len());

            let west = centre.lon;
            let east = corner.lon;
            let south = centre.lat.min(corner.lat);
            let north = centre.lat.max(corner.lat);
            let spans = |lon: f64| if west <= east { west <= lon && lon <= east } else { west <= lon || lon <= east };
            let in_box = |Point { lon, lat }| {
                (south..=north).contains(&lat) && (lat.abs() == 90.0 || spans(lon) || lon.abs() == 180.0 && spans(-lon))
            };
            let bbox = [west, south, east, north];
            assert_eq!(world.query(&Area::bbox(bbox).unwrap(), &all).await, ids(&in_box), "{bbox:?}");

            let ring = [centre, corner, anywhere(&mut rng), centre].map(|point| [point.lon, point.lat]);
            match Area::take(&mut object(polygon(json!([ring])))) {
                Ok(triangle) => {
                    assert_eq!(world.query(&triangle, &all).await, ids(&|point| triangle.contains(point)), "{ring:?}")
                }
                Err(_) => assert!(ring.array_windows().any(|[from, to]| (from[0] - to[0]).abs() > 270.0)),
            }

            let mut distances: Vec<f64> =
                points.iter().skip(1).step_by(2).map(|point| metres(centre, *point)).collect();
            distances.sort_by(f64::total_cmp);
            let count = [1, 10, 200][rng.usize(..3)];
            let nearest = world.layer.nearest(centre, count, &odd).await.unwrap();
            assert_eq!(nearest.len(), count.min(distances.len()));
            assert!(nearest.iter().zip(distances).all(|((found, _), right)| (found - right).abs() < 0.5), "{centre:?}");
        }
    });
}

#[test]
fn a_corridor_holds_what_is_near_its_line_also_across_180_degrees() {
    let corners = Vec::from_iter((0..=100).map(|step| [(359.5 + f64::from(step) / 100.0) % 360.0 - 180.0, 60.0]));
    let route =
        area(json!({ "corridor": { "line": { "type": "LineString", "coordinates": corners }, "metres": 100 } }));
    let holds = |lon: f64, north_metres: f64| route.contains(Point { lon, lat: 60.0 + north_metres / 111_195.0 });
    for lon in [179.5, 179.815, 179.825, 179.995, 180.0, -179.995, -179.5] {
        assert_eq!(
            [-101.0, -99.0, 0.0, 99.0, 101.0].map(|metres| holds(lon, metres)),
            [false, true, true, true, false]
        );
    }
    assert_eq!([179.4983, 179.4981, 0.0].map(|lon| holds(lon, 0.0)), [true, false, false]);
}

#[test]
fn the_nearest_in_a_crowded_city_are_right_from_anywhere() {
    story(async |world| {
        let mut rng = world.sim.rng();
        let mut points =
            Vec::from_iter((0..9000).map(|_| Point { lon: 179.9 + rng.f64() * 0.1, lat: 60.0 + rng.f64() * 0.05 }));
        points.extend([Point { lon: 179.9, lat: 60.0 }; 700]);
        let mut pending = Vec::new();
        for (id, point) in points.iter().enumerate() {
            let feature = new_feature(&id.to_string(), point.lon, point.lat, json!({ "n": id % 1000 }));
            pending.push(world.layer.send(&feature, None, None).await.unwrap());
        }
        futures_util::future::try_join_all(pending).await.unwrap();
        let rare = Filter::new(Some(json!({ "n": 0 }))).unwrap();
        for [lon, lat] in [[179.95, 60.02], [179.5, 59.9], [-179.6, 60.03], [179.95, 60.3], [0.0, 90.0], [-0.1, -60.0]]
        {
            let centre = Point { lon, lat };
            for (filter, step, count) in [(&Filter::default(), 1, 5), (&Filter::default(), 1, 800), (&rare, 1000, 4)] {
                let mut right = Vec::from_iter(points.iter().step_by(step).map(|point| centre.distance(*point)));
                right.sort_by(f64::total_cmp);
                let found = world.layer.nearest(centre, count, filter).await.unwrap();
                assert_eq!(Vec::from_iter(found.iter().map(|(metres, _)| *metres)), right[..count], "{centre:?}");
            }
        }
    });
}

#[test]
fn a_band_round_a_pole_that_format_1_stored_leaves_out_its_whole_hole() {
    let ring = |lat: f64| [0.0, 120.0, -120.0, 0.0].map(|lon| [lon, lat]);
    let band = Area::polygons(&polygon(json!([ring(70.0), ring(80.0)]))["polygons"], Edges::Shortest).unwrap();
    for lon in [0.0, 60.0, 180.0, -180.0, -1.0] {
        let found = [60.0, 70.0, 75.0, 80.0, 85.0, 90.0].map(|lat| band.contains(Point { lon, lat }));
        assert_eq!(found, [false, true, true, true, false, false], "at {lon}");
    }
}
