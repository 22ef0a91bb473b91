package codec_test

import (
	"net/url"
	"reflect"
	"testing"
	"time"

	"gorm.io/datatypes"
	"gorm.io/gorm"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/tiered"
)

func TestMostOfGORMsDatatypesAreCachedByDefault(t *testing.T) {
	type venue struct {
		gorm.Model
		Raw    datatypes.JSON
		Attrs  datatypes.JSONMap
		Rooms  datatypes.JSONSlice[string]
		Opened datatypes.Date
		Closes datatypes.Time
		Key    datatypes.UUID
		Seats  datatypes.Null[int]
	}
	scanned := func() venue {
		v := venue{
			Model: gorm.Model{ID: 1, CreatedAt: noon, DeletedAt: gorm.DeletedAt{Time: noon, Valid: true}},
			Key:   datatypes.UUID{1}, Seats: datatypes.NewNull(40),
		}
		must(t, v.Raw.Scan(`{"a": 1}`))
		must(t, v.Attrs.Scan(`{"id": 9007199254740993, "tags": ["a"]}`))
		must(t, v.Rooms.Scan(`["hall"]`))
		must(t, v.Opened.Scan(noon.Truncate(24*time.Hour)))
		must(t, v.Closes.Scan("23:30:00"))
		return v
	}
	onEveryPath(t, tiered.Options[int, venue]{}, giving(scanned()), func(v venue) {
		if want := scanned(); !reflect.DeepEqual(v, want) {
			t.Errorf("got %+v, want %+v", v, want)
		}
		clear(v.Raw)
		clear(v.Attrs)
		clear(v.Rooms)
	})
}

type hours struct{ Days []string }

type shopModel struct {
	Hours datatypes.JSONType[hours]
	Site  datatypes.URL
}

func scannedShop(t *testing.T) (s shopModel) {
	must(t, s.Hours.Scan(`{"Days": ["Monday"]}`))
	must(t, s.Site.Scan("https://ann@example.com/shop"))
	return s
}

func cachesShops(t *testing.T, c codec.Codec[shopModel]) {
	onEveryPath(t, tiered.Options[int, shopModel]{Codec: c}, giving(scannedShop(t)), func(s shopModel) {
		if want := scannedShop(t); !reflect.DeepEqual(s, want) {
			t.Errorf("got %+v, want %+v", s, want)
		}
		clear(s.Hours.Data().Days)
	})
}

func TestGORMsDatatypesWithPrivateFieldsAreCachedAsJSON(t *testing.T) {
	wantError(t, codec.Msgpack[shopModel]().Check(), "Hours.data", "Site.User.username", "codec.JSON", "codec.Via")
	cachesShops(t, codec.JSON[shopModel]())
}

func TestGORMsDatatypesWithPrivateFieldsAreCachedViaARow(t *testing.T) {
	type row struct {
		Hours hours
		Site  url.URL
	}
	cachesShops(t, codec.Via(codec.Msgpack[row](),
		func(s shopModel) (row, error) { return row{s.Hours.Data(), url.URL(s.Site)}, nil },
		func(r row) (shopModel, error) {
			return shopModel{datatypes.NewJSONType(r.Hours), datatypes.URL(r.Site)}, nil
		}))
}
