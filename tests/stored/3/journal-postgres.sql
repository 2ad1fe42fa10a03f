CREATE TABLE public.palette_calls (
    id bigint NOT NULL,
    at double precision NOT NULL,
    tenant text NOT NULL,
    conversation text NOT NULL,
    tool text NOT NULL,
    number integer,
    query text,
    is_direct boolean NOT NULL
);
CREATE SEQUENCE public.palette_calls_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.palette_calls_id_seq OWNED BY public.palette_calls.id;
CREATE TABLE public.palette_catalogs (
    tenant text NOT NULL,
    at double precision NOT NULL,
    sizes json NOT NULL
);
CREATE TABLE public.palette_journal (
    version integer NOT NULL,
    deletions integer NOT NULL
);
CREATE TABLE public.palette_searches (
    at double precision NOT NULL,
    tenant text NOT NULL,
    conversation text NOT NULL,
    number integer NOT NULL,
    query text NOT NULL,
    is_query boolean NOT NULL,
    loaded json NOT NULL,
    listed json NOT NULL,
    bytes integer NOT NULL
);
ALTER TABLE ONLY public.palette_calls ALTER COLUMN id SET DEFAULT nextval('public.palette_calls_id_seq'::regclass);
INSERT INTO public.palette_calls VALUES (1, 1798779287.334906, '[]', '36fbc496e2ea4904bf61e4e7f41b8f5b', 'resize', 1, 'thumbnail', false);
INSERT INTO public.palette_calls VALUES (2, 1798779287.3366485, '[]', '094ffc633d8d48a2927af2fb974a1fe8', 'resize', 1, 'scale image', true);
INSERT INTO public.palette_calls VALUES (3, 1798779287.3384, '["acme"]', '4ce698a1e4c64ee7a89665a3e48c8f30', 'bash', 1, 'terminal', false);
INSERT INTO public.palette_catalogs VALUES ('global', 1798779287.3330572, '{"read": 91, "bash": 99, "send_mail": 112, "post_message": 111, "resize": 96, "book_room": 107}');
INSERT INTO public.palette_catalogs VALUES ('["acme"]', 1798779287.3375223, '{"acme_payroll": 87}');
INSERT INTO public.palette_journal VALUES (1, 0);
INSERT INTO public.palette_searches VALUES (1798779287.3330128, '[]', '36fbc496e2ea4904bf61e4e7f41b8f5b', 1, 'thumbnail', true, '[]', '[]', 170);
INSERT INTO public.palette_searches VALUES (1798779287.3333657, '[]', '36fbc496e2ea4904bf61e4e7f41b8f5b', 2, '', false, '["resize"]', '[]', 148);
INSERT INTO public.palette_searches VALUES (1798779287.3358908, '[]', '094ffc633d8d48a2927af2fb974a1fe8', 1, 'scale image', true, '["resize"]', '[]', 148);
INSERT INTO public.palette_searches VALUES (1798779287.3360026, '[]', '094ffc633d8d48a2927af2fb974a1fe8', 2, '', false, '["resize"]', '[]', 41);
INSERT INTO public.palette_searches VALUES (1798779287.3374984, '["acme"]', '4ce698a1e4c64ee7a89665a3e48c8f30', 1, 'terminal', true, '[]', '[]', 169);
INSERT INTO public.palette_searches VALUES (1798779287.3377259, '["acme"]', '4ce698a1e4c64ee7a89665a3e48c8f30', 2, '', false, '["bash"]', '[]', 154);
SELECT pg_catalog.setval('public.palette_calls_id_seq', 3, true);
ALTER TABLE ONLY public.palette_calls
    ADD CONSTRAINT palette_calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.palette_catalogs
    ADD CONSTRAINT palette_catalogs_pkey PRIMARY KEY (tenant);
CREATE INDEX ix_palette_calls_at ON public.palette_calls USING btree (at);
CREATE INDEX ix_palette_searches_at ON public.palette_searches USING btree (at);
