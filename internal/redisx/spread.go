package redisx

// SpreadTags are Cluster hash tags whose slots lie at about even steps through the
// slot range, so that keys dealt among them spread evenly over the masters.
// They are part of the Redis format.
var SpreadTags = [...]string{
	"100", "131", "7", "61", "216", "153", "101", "130", "6", "60", "51", "226",
	"276", "247", "30", "417", "160", "151", "103", "246", "0", "93", "427", "150",
}
