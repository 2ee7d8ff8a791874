/* JPEG and PNG decode as in Pillow, and damaged, huge or other files are errors. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "tests/data/support/image_fixtures.h"

SUITE(images);

enum { FIXTURE_HEIGHT = 11, FIXTURE_WIDTH = 19 };

static Text fixture_bytes(const char *name)
{
    return text_get(pool_format(test_pool(), IMAGES "kinds/%s", name));
}

static const char *case_name(const Node *example)
{
    return node_get(example, "name")->text;
}

static bool case_matches(const Node *example, Image image)
{
    return image.size.height == case_size(example).height && image.size.width == case_size(example).width &&
           digest_matches(image.pixels, image_values(image.size), node_get(example, "pixels"));
}

static bool images_equal(Image a, Image b)
{
    return a.size.height == b.size.height && a.size.width == b.size.width &&
           memcmp(a.pixels, b.pixels, (size_t)image_values(a.size)) == 0;
}

/* Decodes from a block of exactly this size, so that the sanitizer sees a read beyond it. An error must name the image
 * and leave the pool as it was. */
static bool bytes_decode(Text bytes, Image *image)
{
    char *exact = memcpy(malloc((size_t)max_i64(bytes.size, 1)), bytes.bytes, (size_t)bytes.size);
    Pool before = *test_pool();
    bool ok = image_decode(test_pool(), "photo", (Text){exact, bytes.size}, image, test_error());
    free(exact);
    if (!ok && (test_error()->kind != ERROR_INPUT || strncmp(test_error()->message, "photo ", 6) != 0 ||
                test_pool()->newest != before.newest))
        cr_assert_fail("a bad error: %s", test_error()->message);
    return ok;
}

static Image image_of(Text bytes)
{
    Image image;
    ASSERT_OK(bytes_decode(bytes, &image));
    return image;
}

static void expect_read_error(Text bytes, const char *fragment)
{
    expect_refused(bytes_decode(bytes, &(Image){0}), fragment);
}

static int64_t offset_of(Text bytes, const char *mark)
{
    const char *found = memmem(bytes.bytes, (size_t)bytes.size, mark, strlen(mark));
    cr_assert(found);
    return found - bytes.bytes;
}

static void number_put(char *bytes, int count, int64_t value)
{
    for (int i = 0; i < count; i++)
        bytes[i] = (char)(value >> 8 * (count - 1 - i));
}

/* Returns a copy with `count` zeros put in at `offset`. */
static Text bytes_insert_zeros(Text bytes, int64_t offset, int64_t count)
{
    Text wider = {POOL_NEW(test_pool(), char, bytes.size + count), bytes.size + count};
    memcpy(wider.bytes, bytes.bytes, (size_t)offset);
    memcpy(wider.bytes + offset + count, bytes.bytes + offset, (size_t)(bytes.size - offset));
    return wider;
}

static Text jpeg_claiming(const char *name, const char *frame_marker, ImageSize size)
{
    Text bytes = fixture_bytes(name);
    char *frame = bytes.bytes + offset_of(bytes, frame_marker);
    number_put(frame + 5, 2, size.height);
    number_put(frame + 7, 2, size.width);
    return bytes;
}

static Text png_claiming(ImageSize size)
{
    enum { TYPE_AND_CONTENT = 17 };
    Text bytes = fixture_bytes("colour-8.png");
    char *header = bytes.bytes + offset_of(bytes, "IHDR");
    number_put(header + 4, 4, size.width);
    number_put(header + 8, 4, size.height);
    uint32_t crc = ~0u;
    for (int bit = 0; bit < 8 * TYPE_AND_CONTENT; bit++)
        crc = crc >> 1 ^ ((crc ^ (uint8_t)header[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    number_put(header + TYPE_AND_CONTENT, 4, ~crc);
    return bytes;
}

Test(images, every_kind_reads_as_pillow_reads_it_whatever_its_name)
{
    const Node *cases = image_cases("kinds");
    for (int i = 0; i < cases->count; i++) {
        Text bytes = fixture_bytes(case_name(cases->children[i]));
        bytes_put("photo.gif", bytes.bytes, bytes.size);
        Image image;
        ImageSize stored;
        ASSERT_OK(image_read(test_pool(), "photo.gif", &image, test_error()));
        cr_expect(case_matches(cases->children[i], image), "%s differs", case_name(cases->children[i]));
        ASSERT_OK(image_file_check("photo.gif", &stored, test_error()));
        cr_expect(stored.height == FIXTURE_HEIGHT && stored.width == FIXTURE_WIDTH);
    }
}

/* Returns the first case that goes wrong, or NULL. */
static void *cases_read(void *list)
{
    const Node *cases = list;
    for (int i = 0; i < 5 * cases->count; i++) {
        Node *example = cases->children[i % cases->count];
        Pool pool = {0};
        Image image;
        Error error;
        Text bytes;
        bool ok = file_read(&pool, pool_format(&pool, IMAGES "kinds/%s", case_name(example)), MIB, &bytes, &error) &&
                  !image_decode(&pool, "cut", (Text){bytes.bytes, 50}, &image, &error) &&
                  image_decode(&pool, "whole", bytes, &image, &error) && case_matches(example, image);
        pool_free(&pool);
        if (!ok)
            return example;
    }
    return NULL;
}

Test(images, threads_read_and_fail_apart)
{
    const Node *cases = image_cases("kinds");
    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, cases_read, (void *)cases), 0);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        void *wrong = NULL;
        pthread_join(threads[i], &wrong);
        cr_expect_null(wrong);
    }
}

Test(images, other_formats_are_refused_with_a_remedy)
{
    static const struct {
        char start[48];
        const char *fragment;
    } cases[] = {
        {"GIF89a", "photo is not a JPEG or PNG image, whatever its name; convert it"},
        {"RIFF\1\2\3\4WEBPVP8 ", "photo is not a JPEG or PNG image"},
        {"<!DOCTYPE html>", "photo is not a JPEG or PNG image"},
        {"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"},
        {"a note", "photo is not a JPEG or PNG image"},
        {"\x89PNG\n\x1a\n", "photo cannot be read as a PNG image: PNG file corrupted by ASCII conversion"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_read_error((Text){(char *)cases[i].start, sizeof cases[i].start}, cases[i].fragment);
    expect_read_error((Text){"", 0}, "photo is empty");
    expect_refused(image_read(test_pool(), "absent.png", &(Image){0}, test_error()), "cannot read absent.png");
    expect_refused(image_file_check(".", &(ImageSize){0}, test_error()), "cannot read .: Is a directory");
}

Test(images, sizes_beyond_the_limits_are_refused_from_the_header)
{
    ImageSize stored;
    ASSERT_OK(image_check("photo", png_claiming((ImageSize){12000, 14913}), &stored, test_error()));
    expect_refused(image_check("photo", png_claiming((ImageSize){12000, 14914}), &stored, test_error()),
                   "photo has 14914 x 12000 pixels, and the limit is 178956970");
    expect_read_error(png_claiming((ImageSize){1, IMAGE_MAX_SIDE + 1}), "65500 a side");
    expect_read_error(png_claiming((ImageSize){INT32_MAX, INT32_MAX}), "2147483647 x 2147483647 pixels");
    expect_read_error(png_claiming((ImageSize){0, 5}), "IHDR");
    expect_read_error(jpeg_claiming("420.jpg", "\xff\xc0", (ImageSize){60000, 60000}), "60000 x 60000 pixels");
    expect_read_error(jpeg_claiming("420.jpg", "\xff\xc0", (ImageSize){1, 65535}), "65500");

    Text bytes = fixture_bytes("420.jpg");
    bytes_put("huge.jpg", bytes.bytes, bytes.size);
    cr_assert_eq(truncate("huge.jpg", IMAGE_MAX_BYTES + 1), 0);
    const char *message = "huge.jpg is larger than the limit of 256 MiB";
    expect_refused(image_read(test_pool(), "huge.jpg", &(Image){0}, test_error()), message);
    expect_refused(image_file_check("huge.jpg", &stored, test_error()), message);
}

Test(images, pixels_are_never_made_up_for_a_header_that_claims_more)
{
    expect_read_error(png_claiming((ImageSize){3000, FIXTURE_WIDTH}), "Not enough image data");
    expect_read_error(jpeg_claiming("420.jpg", "\xff\xc0", (ImageSize){3000, 3000}), "premature end of data segment");
    expect_read_error(jpeg_claiming("progressive.jpg", "\xff\xc2", (ImageSize){3000, 3000}), "premature end");
}

Test(images, scans_are_counted_before_any_is_decoded)
{
    enum { SCANS = 10 }; /* in libjpeg's usual progression */
    Text bytes = fixture_bytes("progressive.jpg");
    for (int scans = SCANS; scans <= IMAGE_MAX_SCANS; scans++) {
        int64_t end = bytes.size - 2;
        bytes = bytes_insert_zeros(bytes, end, 4);
        number_put(bytes.bytes + end, 4, 0xffda0002);
    }
    expect_read_error(bytes, "photo cannot be read as a JPEG image: it has 101 scans, and the limit is 100");
}

Test(images, a_row_of_a_png_cannot_inflate_without_end)
{
    enum { BLOCK_BYTES = 5, BLOCKS = 20000, STREAM_HEADER = 2 };
    Text bytes = fixture_bytes("colour-8.png");
    int64_t chunk = offset_of(bytes, "IDAT");
    int64_t length = (uint8_t)bytes.bytes[chunk - 1];
    int64_t first = chunk + 4 + STREAM_HEADER;
    /* Empty stored blocks cost input and give no output, as surplus pixels do. */
    bytes = bytes_insert_zeros(bytes, first, BLOCK_BYTES * BLOCKS);
    for (int i = 0; i < BLOCKS; i++)
        number_put(bytes.bytes + first + i * BLOCK_BYTES + 3, 2, 0xffff);
    number_put(bytes.bytes + chunk - 4, 4, length + BLOCK_BYTES * BLOCKS);
    expect_read_error(bytes, "far more data than its size needs");
}

Test(images, a_header_is_found_behind_long_metadata_and_says_nothing_of_the_pixels)
{
    enum { SEGMENT_BYTES = 60002 };
    Text bytes = fixture_bytes("420.jpg");
    for (int i = 0; i < 3; i++) {
        bytes = bytes_insert_zeros(bytes, 2, SEGMENT_BYTES);
        number_put(bytes.bytes + 2, 4, 0xffe20000 + SEGMENT_BYTES - 2);
    }
    bytes_put("long.jpg", bytes.bytes, bytes.size - 20);
    ImageSize stored;
    ASSERT_OK(image_file_check("long.jpg", &stored, test_error()));
    cr_expect(stored.height == FIXTURE_HEIGHT && stored.width == FIXTURE_WIDTH);
    expect_refused(image_read(test_pool(), "long.jpg", &(Image){0}, test_error()),
                   "long.jpg cannot be read as a JPEG image: the file ends before the image does");
    bytes_put("long.jpg", bytes.bytes, 2 * SEGMENT_BYTES);
    expect_refused(image_file_check("long.jpg", &stored, test_error()), "the file ends before the image does");
}

Test(images, a_truncated_file_is_refused_unless_all_its_pixels_are_there)
{
    static const struct {
        const char *name;
        int spare; /* the end marker, where it can be spared */
    } cases[] = {{"420.jpg", 2},         {"restarts.jpg", 2},  {"cmyk.jpg", 2},
                 {"progressive.jpg", 0}, {"colour-8.png", 12}, {"palette-2-interlaced.png", 12}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Text bytes = fixture_bytes(cases[i].name);
        Image whole = image_of(bytes);
        for (int64_t size = 4; size < bytes.size; size++) {
            Image image;
            bool right = bytes_decode((Text){bytes.bytes, size}, &image)
                             ? images_equal(image, whole) && size >= bytes.size - cases[i].spare
                             : size < bytes.size - cases[i].spare && strstr(test_error()->message, "the file ends");
            if (!right)
                cr_assert_fail("%s cut to %d: %s", cases[i].name, (int)size, test_error()->message);
        }
    }
}

Test(images, a_flipped_bit_in_a_png_is_refused_or_changes_no_pixel)
{
    static const char *const names[] = {"palette-4.png", "grey-8-interlaced.png", "surplus-pixels.png"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Text bytes = fixture_bytes(names[i]);
        Image whole = image_of(bytes);
        for (int64_t bit = 0; bit < 8 * bytes.size; bit++) {
            uint8_t *byte = (uint8_t *)bytes.bytes + bit / 8;
            Image image;
            *byte ^= 1 << bit % 8;
            if (bytes_decode(bytes, &image) && !images_equal(image, whole))
                cr_assert_fail("bit %d of %s changes the pixels", (int)bit, names[i]);
            *byte ^= 1 << bit % 8;
        }
    }
}

Test(images, mutated_files_are_read_or_refused_in_silence)
{
    const Node *cases = image_cases("kinds");
    int counts[2] = {0};
    cr_assert(freopen("printed.txt", "w", stderr));
    for (int seed = 0; seed < 6000; seed++) {
        Rng rng = rng_create("mutated images", seed);
        Pool before = *test_pool();
        Text bytes = fixture_bytes(case_name(cases->children[seed % cases->count]));
        for (int64_t changes = rng_integer(&rng, 1, 4); changes--;)
            bytes.bytes[rng_integer(&rng, 0, bytes.size - 1)] =
                (char)(rng_one_in(&rng, 4) ? 0xff : rng_integer(&rng, 0, 0xff));
        bytes.size = rng_one_in(&rng, 8) ? rng_integer(&rng, 0, bytes.size) : bytes.size;
        Image image;
        ImageSize stored;
        bool ok = bytes_decode(bytes, &image);
        if (ok &&
            !(image_check("photo", bytes, &stored, test_error()) && image_values(stored) == image_values(image.size)))
            cr_assert_fail("seed %d: the header's check disagrees", seed);
        counts[ok]++;
        pool_rewind(test_pool(), before);
    }
    cr_expect(counts[false] > 500 && counts[true] > 500, "%d refused, %d read", counts[false], counts[true]);
    fflush(stderr);
    cr_expect_str_empty(text_get("printed.txt").bytes);
}

static bool url_read(const char *url, Text *bytes)
{
    return image_url_read(test_pool(), "image_url", (Text){(char *)url, (int64_t)strlen(url)}, bytes, test_error());
}

Test(images, data_urls_are_read_as_clients_write_them)
{
    static const struct {
        const char *url, *bytes;
    } cases[] = {
        {"data:image/png;base64,Zm9vYmFy", "foobar"},
        {"data:image/jpeg;base64,Zm9vYmE=", "fooba"},
        {"DATA:Image/JPG;name=a.jpg;BASE64,Zm9v\r\nYg==\n", "foob"},
        {"data:image/png;base64,Zm9vYg", "foob"},
        {"data:image/png;base64,+/+/-_-_", "\xfb\xff\xbf\xfb\xff\xbf"},
        {"data:image/png;base64,AZaz09", "\x01\x96\xb3\xd3"},
        {"data:image/png;base64,", ""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Text bytes;
        ASSERT_OK(url_read(cases[i].url, &bytes));
        cr_expect_eq(bytes.size, (int64_t)strlen(cases[i].bytes), "%s", cases[i].url);
        cr_expect_str_eq(bytes.bytes, cases[i].bytes);
    }
}

Test(images, other_urls_are_refused)
{
    static const struct {
        const char *url, *error;
    } cases[] = {
        {"https://example.invalid/cat.png", "image_url must be a URL such as data:image/png;base64,...; no other is"},
        {"file:cat.png", "no other is fetched"},
        {"cat.png", "no other is fetched"},
        {"", "no other is fetched"},
        {"data:text/plain;base64,Zm9v", "must start as data:image/jpeg;base64,"},
        {"data:image/png,Zm9v", "must start as"},
        {"data:image/png;base64", "must start as"},
        {"data:image/png;base64,Zm%3D", "image_url is not valid base64, at byte 3 after the comma"},
        {"data:image/png;base64,Zg==Zg==", "not valid base64"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refused(url_read(cases[i].url, &(Text){0}), cases[i].error);
}
